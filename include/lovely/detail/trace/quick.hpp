// Note [Healthy operators]
// Nearly every operator takes plain tensors on the host, and gives finite values. For those, one
// test of each output is all there is to judge. The input that an operator overwrites is copied
// first, so that the full judgement can still be made afterwards if the test fails.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/reduce/cpu/host.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

/// A strided tensor on the CPU, whose memory is its values, and which has no tangent.
inline bool is_plain_on_host(const at::Tensor& t) {
  constexpr c10::DispatchKeySet kPlain{c10::DispatchKey::CPU, c10::DispatchKey::AutogradCPU,
                                       c10::DispatchKey::ADInplaceOrView,
                                       c10::DispatchKey::AutocastCPU};
  const c10::TensorImpl& impl = impl_of(t);
  return (impl.key_set() | kPlain) == kPlain && storage_of(t) != nullptr &&
         !impl.has_symbolic_sizes_strides() && !may_have_tangent(t);
}

/// Empty for a tensor of inference mode.
inline std::optional<uint32_t> version_of(const at::Tensor& t) {
  const c10::VariableVersion& counter = impl_of(t).version_counter();
  return counter.enabled() ? std::optional(counter.current_version()) : std::nullopt;
}

/// The bytes of a plain tensor that has no gaps, and whose exponents are those of `are_finite`.
struct FloatBytes {
  const char* data;
  size_t size;
  uint64_t exponents;
  /// They are all of its storage.
  bool is_whole;
};

inline std::optional<FloatBytes> float_bytes_of(const at::Tensor& t) {
  const c10::TensorImpl& impl = impl_of(t);
  const c10::ScalarType type = t.scalar_type();
  const uint64_t exponents = type == c10::kFloat      ? 0x7f8000007f800000
                             : type == c10::kDouble   ? 0x7ff0000000000000
                             : type == c10::kBFloat16 ? 0x7f807f807f807f80
                             : type == c10::kHalf     ? 0x7c007c007c007c00
                                                      : 0;
  if (exponents == 0 || !is_plain_on_host(t) || !impl.is_non_overlapping_and_dense())
    return std::nullopt;
  const c10::StorageImpl& storage = *storage_of(t);
  const size_t size = static_cast<size_t>(impl.numel()) * impl.itemsize();
  const size_t start = static_cast<size_t>(impl.storage_offset()) * impl.itemsize();
  if (size == 0 || storage.data() == nullptr || start + size > storage.nbytes())
    return std::nullopt;
  return FloatBytes{static_cast<const char*>(storage.data()) + start, size, exponents,
                    size == storage.nbytes()};
}

inline bool are_finite(const FloatBytes& bytes) {
  constexpr size_t kBytesAtOnce = size_t{1} << 18U;
  if (bytes.size <= 2 * kBytesAtOnce)
    return are_finite_on_host(bytes.data, bytes.size, bytes.exponents);
  std::atomic<bool> is_bad{false};
  unobserved([&] {
    run_on_torch_threads((bytes.size - 1) / kBytesAtOnce + 1, [&](size_t piece) {
      const size_t start = piece * kBytesAtOnce;
      if (!are_finite_on_host(bytes.data + start, std::min(kBytesAtOnce, bytes.size - start),
                              bytes.exponents))
        is_bad = true;
    });
  });
  return !is_bad;
}

/// False also where that would take the full judgement to tell.
inline bool is_plainly_finite(const at::Tensor& t) {
  const std::optional<FloatBytes> bytes = float_bytes_of(t);
  return bytes && are_finite(*bytes);
}

/// Copies of the floats that one operator is about to overwrite.
class OverwrittenInputs {
 public:
  explicit OverwrittenInputs(Scratch& scratch) : scratch_(scratch), start_(scratch.used) {}
  ~OverwrittenInputs() { scratch_.used = start_; }
  OverwrittenInputs(const OverwrittenInputs&) = delete;
  OverwrittenInputs& operator=(const OverwrittenInputs&) = delete;

  /// Returns false if it has gaps, or is so large that reading its statistics costs no more.
  bool keep(const Operand& input) {
    constexpr size_t kMostBytes = size_t{1} << 20U;
    const std::optional<FloatBytes> bytes = float_bytes_of(input.tensor);
    if (!bytes || scratch_.used + bytes->size > kMostBytes) return false;
    copies_.push_back({&input, scratch_.used});
    const size_t end = scratch_.used + (bytes->size + 63) / 64 * 64;
    if (scratch_.bytes.size() < end) scratch_.bytes.resize(end);
    std::memcpy(scratch_.bytes.data() + std::exchange(scratch_.used, end), bytes->data,
                bytes->size);
    return true;
  }

  /// The values that it had, in the tensor's present shape; undefined if they were not kept.
  at::Tensor before(const Operand& input) const {
    for (const Copy& copy : copies_) {
      if (copy.input != &input) continue;
      const at::Tensor& t = input.tensor;
      c10::Storage memory(c10::Storage::use_byte_size_t(), scratch_.used - copy.start,
                          c10::DataPtr(scratch_.bytes.data() + copy.start, c10::Device(c10::kCPU)));
      return view_of_storage(std::move(memory), t.scalar_type(), t.sizes(), t.strides(), 0);
    }
    return {};
  }

 private:
  struct Copy {
    const Operand* input;
    size_t start;
  };

  Scratch& scratch_;
  size_t start_;
  c10::SmallVector<Copy, 4> copies_;
};

LOVELY_END_DETAIL
