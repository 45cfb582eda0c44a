// Copies tensors to a device and a dtype, so that the copies are tied as the originals are.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/quantized/Quantizer.h>

#include <map>
#include <optional>
#include <tuple>
#include <typeinfo>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/components.hpp"

LOVELY_BEGIN_DETAIL

class Caster {
 public:
  Caster(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype)
      : device_(device), dtype_(dtype) {}

  at::Tensor operator()(const at::Tensor& t) {
    if (!t.defined()) return t;
    // The original is kept too, so that no other tensor can get its address.
    auto& [original, copy] = copies_[&impl_of(t)];
    original = t;
    if (!copy.defined()) copy = is_plain(t) ? tied_copy(t) : own_copy(t);
    return copy;
  }

 private:
  /// Tensors with the same key have the same elements, though maybe in another shape or order.
  using Memory = std::tuple<const void*, c10::ScalarType, bool, bool, int64_t, std::vector<int64_t>,
                            std::vector<int64_t>>;

  static bool is_plain(const at::Tensor& t) {
    const c10::TensorImpl& impl = impl_of(t);
    return typeid(impl) == typeid(c10::TensorImpl) && !is_python_subclass(t) &&
           has_real_storage(t) && t.numel() > 0;
  }

  /// `set_data` and `detach` tie two tensors by their memory alone.
  at::Tensor tied_copy(const at::Tensor& t) {
    const bool is_dense = t.is_non_overlapping_and_dense();
    const Memory memory{storage_of(t),
                        t.scalar_type(),
                        t.is_conj(),
                        t.is_neg(),
                        t.storage_offset(),
                        is_dense ? std::vector{t.numel()} : t.sizes().vec(),
                        is_dense ? std::vector<int64_t>() : t.strides().vec()};
    const auto earlier = first_copies_.find(memory);
    if (earlier == first_copies_.end()) {
      at::Tensor copy = own_copy(t);
      if (is_plain(copy) && (!is_dense || copy.strides() == t.strides()))
        first_copies_.emplace(memory, copy);
      return copy;
    }
    at::Tensor shared = earlier->second.detach();
    if (is_dense) shared = shared.as_strided(t.sizes(), t.strides());
    if (!t.requires_grad()) return shared.detach();
    at::Tensor copy = own_copy(t);  // This gives it its own way back for gradients.
    copy.set_data(shared);
    return copy;
  }

  at::Tensor own_copy(const at::Tensor& t) {
    const c10::Device device = device_.value_or(t.device());
    const c10::ScalarType dtype = dtype_ && t.is_floating_point() ? *dtype_ : t.scalar_type();
    LOVELY_ENSURE_VALUE(
        !t.is_mkldnn() || (device.is_cpu() && dtype == t.scalar_type()),
        "lovely::cast_to_device: an mkldnn tensor must keep its device and dtype, but got ", device,
        " and ", dtype, "; call to_dense() first");
    at::Tensor copy = t.is_mkldnn() ? t : t.to(device, dtype);
    if (copy.is_same(t)) copy = t.clone();  // Unlike to(copy=true), it works for every layout.

    // LibTorch's copies of these two kinds still share tensors with the original.
    if (t.is_nested() && is_python_subclass(t)) {
      const Jagged parts(t);
      return make_jagged(jagged_field(copy, "values").toTensor(), (*this)(parts.offsets),
                         (*this)(parts.lengths), parts.ragged_dim + 1, t);
    }
    if (t.is_quantized() && t.qscheme() != c10::kPerTensorAffine &&
        t.qscheme() != c10::kPerTensorSymmetric) {
      at::set_quantizer_(
          copy, at::make_per_channel_affine_quantizer(copy.q_per_channel_scales().clone(),
                                                      copy.q_per_channel_zero_points().clone(),
                                                      copy.q_per_channel_axis(), dtype));
    }
    return copy;
  }

  std::optional<c10::Device> device_;
  std::optional<c10::ScalarType> dtype_;
  std::unordered_map<const c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> copies_;
  std::map<Memory, at::Tensor> first_copies_;
};

LOVELY_END_DETAIL
