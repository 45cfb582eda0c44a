// Cuts a part into flat chunks of a dtype that every device computes in.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// The largest chunk whose temporaries fit, in whole multiples of 2^16. A float holds its counts.
constexpr int64_t chunk_for(int64_t scratch, int64_t bytes_per_element) {
  return std::min(scratch / bytes_per_element >> 16 << 16, int64_t{1} << 24);
}

/// Floats become float32 or float64, and complex values their magnitudes. Integers become int64 in
/// a way that keeps their order.
class Widening {
 public:
  /// A complex magnitude needs float64 to be as accurate as on the CPU.
  /// Only floats make use of more `scratch` than the usual.
  Widening(const at::Tensor& sample, int64_t scratch)
      : encoding_(dtype_of(sample).encoding()),
        scratch_(is_floating(encoding_.scalar) ? scratch : kUsualScratch) {
    const bool is_double =
        encoding_.scalar == Scalar::F64 || (encoding_.complex && has_float64(sample));
    dtype_ = !is_floating(encoding_.scalar) ? c10::kLong : is_double ? c10::kDouble : c10::kFloat;
  }

  c10::ScalarType dtype() const { return dtype_; }
  Scalar scalar() const { return encoding_.scalar; }
  int64_t size() const { return dtype_ == c10::kFloat ? 4 : 8; }

  /// Visits chunks that leave room for `spare` more bytes for each element. `visit` gets a chunk as
  /// it is stored, so that it can skip one for free.
  template <class Visit>
  void for_each_stored_chunk(const at::Tensor& part, int64_t spare, Visit visit) const {
    const at::Tensor ordered = in_memory_order(part);
    const int64_t own = ordered.scalar_type() == dtype_ && ordered.is_contiguous() ? 0 : size();
    // The making of a magnitude takes two complex temporaries, a real one and a mask.
    const int64_t making = encoding_.complex ? 5 * size() + 1 : 2 * own;
    for_each_chunk({ordered}, chunk_for(scratch_, std::max(making, own + spare)),
                   [&](const Tensors& chunk) { visit(chunk[0]); });
  }

  at::Tensor operator()(const at::Tensor& chunk) const {
    if (encoding_.complex) {
      const at::Tensor z = chunk.to(c10::toComplexType(dtype_));
      return z.abs().masked_fill_(z.ne(z), not_a_number()).flatten().contiguous();
    }
    const at::Tensor wide = chunk.to(dtype_).flatten().contiguous();
    return bias() == 0 ? wide : wide.bitwise_xor(INT64_MIN);
  }

  /// What the widening subtracts from an integer.
  uint64_t bias() const { return encoding_.scalar == Scalar::U64 ? kSignBit : 0; }
  int64_t widened_integer(Number value) const {
    return static_cast<int64_t>(value.as<uint64_t>() ^ bias());
  }
  Number original_integer(Number widened) const {
    const uint64_t bits = widened.as<uint64_t>() ^ bias();
    return decode(encoding_.scalar, reinterpret_cast<const char*>(&bits));
  }

 private:
  Encoding encoding_;
  int64_t scratch_;
  c10::ScalarType dtype_;
};

LOVELY_END_DETAIL
