// Copies a nested value to a device or a dtype.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "lovely/detail/walk/walk.hpp"

namespace lovely {

namespace detail {
struct DeviceChoice;
}

/// A Device or DeviceType, a string such as "cuda:1", the index of an accelerator, or std::nullopt;
/// also any of them in a std::optional.
class DeviceArgument {
 public:
  /// No device.
  DeviceArgument() = default;

  /// Implicit, so that callers pass any of those as it is.
  template <class T>
  DeviceArgument(const T& device) {  // NOLINT(google-explicit-constructor)
    if constexpr (detail::kHas<detail::Optional, T>) {
      if (device.has_value()) *this = DeviceArgument(*device);
    } else if constexpr (std::is_integral_v<T>) {
      choice_ = static_cast<int64_t>(device);
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      choice_ = std::string(device);
    } else if constexpr (!std::is_same_v<T, std::nullopt_t> && !std::is_same_v<T, c10::nullopt_t>) {
      static_assert(std::is_convertible_v<const T&, c10::Device>,
                    "expected a device; to change only the dtype, pass std::nullopt before it");
      choice_ = c10::Device(device);
    }
  }

 private:
  friend struct detail::DeviceChoice;
  std::variant<std::monostate, c10::Device, std::string, int64_t> choice_;
};

namespace detail {

struct DeviceChoice {
  static const auto& of(const DeviceArgument& argument) { return argument.choice_; }
};

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype);

}  // namespace detail

/// A deep copy of a nested value, with every tensor on `device` and every floating-point one as
/// `dtype`. Either may be absent.
///
///     auto on_gpu = lovely::cast_to_device(batch, "cuda", at::kBFloat16);
///
/// It always copies, and shares no tensor memory or container with the input. A tensor that appears
/// twice is copied once. Gradients flow back through the copy. Other leaves and undefined tensors
/// pass through. Throws c10::Error for a dtype that is not floating, or a device that is not there.
template <class T>
T cast_to_device(const T& value, const DeviceArgument& device,
                 std::optional<c10::ScalarType> dtype = std::nullopt) {
  return detail::Copier("cast_to_device", detail::make_caster(device, dtype))(value);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include <unordered_map>

#include "lovely/detail/device_choice.hpp"

namespace lovely::detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype) {
  TORCH_CHECK_VALUE(!dtype || c10::isFloatingType(*dtype),
                    "lovely::cast_to_device: the dtype must be floating-point, but got ", *dtype);
  std::unordered_map<const c10::TensorImpl*, at::Tensor> copies;
  return [target = resolve(device), dtype, copies](const at::Tensor& t) mutable {
    if (!t.defined()) return t;
    at::Tensor& copy = copies[t.unsafeGetTensorImpl()];
    if (copy.defined()) return copy;
    copy = t.to(target.value_or(t.device()),
                dtype && t.is_floating_point() ? *dtype : t.scalar_type());
    if (copy.is_same(t)) copy = t.clone();  // Unlike to(copy=true), it works for every layout.
    return copy;
  };
}

}  // namespace lovely::detail
#endif
