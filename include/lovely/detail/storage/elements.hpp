// Brings a dense tensor's elements to the host, in row-major order and bounded memory.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// Receives `count` adjacent elements.
using RunVisitor = std::function<void(Encoding, const char* elements, size_t count)>;
using ValueVisitor = std::function<void(const Value&)>;

/// Up to this many elements, one copy to the host is a smaller job than any launch on a device.
inline constexpr int64_t kSmallTensor = 4096;

inline at::Tensor copy_to_host(const at::Tensor& t) {
  if (!has_real_storage(t) || t.is_conj() || t.is_neg()) return t.cpu();
  // As integers, because a device may lack a copy kernel for the dtype.
  const at::Tensor plain = reinterpret(t, plain_dtype_of_size(t.element_size()));
  return reinterpret(plain.squeeze().cpu(), t.scalar_type()).view(t.sizes());
}

/// Applies the negative and conjugate bits of a complex tensor to a copy of its elements.
inline void apply_complex_signs(const at::Tensor& t, char* elements, size_t count) {
  const size_t part = t.itemsize() / 2;
  for (size_t i = 0; i < 2 * count; ++i) {
    const bool flip = t.is_neg() != (i % 2 == 1 && t.is_conj());
    if (flip) elements[(i + 1) * part - 1] ^= static_cast<char>(0x80);
  }
}

/// Visits all elements in row-major order. Only a complex `t` may have a negative bit; for the
/// other dtypes, DenseSource has applied it.
inline void read_runs(const at::Tensor& t, const RunVisitor& visit) {
  if (t.numel() == 0) return;
  if (!t.is_cpu()) {
    return for_each_chunk({t}, (1 << 20) / t.element_size(),
                          [&](const Tensors& chunk) { read_runs(copy_to_host(chunk[0]), visit); });
  }
  const Strided memory = strided_memory(t, Strided::Order::RowMajor);
  const Encoding encoding = dtype_of(t).encoding();
  const bool signs = t.is_neg() || t.is_conj();
  if (!signs && memory.has_runs_of(memory.count())) {
    return visit(encoding, memory.address(0), static_cast<size_t>(memory.count()));
  }
  int64_t step = std::min(memory.count(), (1 << 16) / t.element_size());
  if (const int64_t row = memory.dim(0).size; memory.is_transposed()) {
    // Many whole rows at a time use each line of the cache that they load.
    const int64_t rows = std::min<int64_t>(64, (int64_t{2} << 20) / t.element_size() / row);
    step = std::min(memory.count(), std::max(step, rows * row));
  }
  std::vector<char> buffer(static_cast<size_t>(step) * t.itemsize());
  for (int64_t index = 0; index < memory.count(); index += step) {
    const int64_t count = std::min(step, memory.count() - index);
    memory.copy(index, count, buffer.data());
    if (signs) apply_complex_signs(t, buffer.data(), static_cast<size_t>(count));
    visit(encoding, buffer.data(), static_cast<size_t>(count));
  }
}

inline Value decode_value(Encoding encoding, const char* element) {
  Value value{decode(encoding.scalar, element)};
  if (encoding.complex) {
    value.imag = decode(encoding.scalar, element + size_of(encoding.scalar)).as<double>();
  }
  return value;
}

inline void decode_run(Encoding encoding, const char* elements, size_t count,
                       const ValueVisitor& visit) {
  for (size_t i = 0; i < count; ++i)
    visit(decode_value(encoding, elements + i * size_of(encoding)));
}

/// All the values of a small tensor of a real dtype, in one copy to the host.
inline std::vector<Number> read_numbers(const at::Tensor& t) {
  std::vector<Number> numbers;
  read_runs(t.cpu(), [&](Encoding encoding, const char* elements, size_t count) {
    decode_run(encoding, elements, count, [&](const Value& x) { numbers.push_back(x.real); });
  });
  return numbers;
}

LOVELY_END_DETAIL
