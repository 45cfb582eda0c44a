// Whether a tensor of a file fits one of a module, and the copy, a chunk at a time.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/view_as_real.h>

#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/load/file_storage.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

/// A dense tensor stays in its file.
inline at::Tensor dense_values(const at::Tensor& t) {
  if (t.layout() == c10::kStrided && !t.is_quantized()) return t;
  return unobserved([&] {
    const at::Tensor whole = in_memory(t, values_part(t));
    return whole.is_quantized() ? whole.dequantize() : whole.to_dense();
  });
}

/// Visits matching chunks of dense tensors of one shape, each of them in memory. They come in the
/// order in which the last is stored.
template <class Visit>
void for_each_chunk_read(const Tensors& tensors, Visit visit) {
  const std::vector<int64_t> dims = dims_by_stride(tensors.back().squeeze());
  const Tensors turned =
      each_changed(tensors, [&](const at::Tensor& t) { return t.squeeze().permute(dims); });
  for_each_chunk(
      turned, kFileChunkBytes / tensors.back().element_size(), [&](const Tensors& chunk) {
        visit(unobserved(
            [&] { return each_changed(chunk, [](const at::Tensor& t) { return in_memory(t); }); }));
      });
}

/// Whether they are the same bit for bit. Both have values, and one shape.
inline bool are_identical(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_same(b)) return true;
  const auto bytes = [](const at::Tensor& t) {
    return t.new_empty(t.sizes()).copy_(t).view(-1).view(c10::kByte).cpu();
  };
  return a.dtype() == b.dtype() && unobserved([&] {
           bool is_same = true;
           for_each_chunk_read({dense_values(a), dense_values(b)}, [&](const Tensors& both) {
             is_same &= bytes(both[0]).equal(bytes(both[1]));
           });
           return is_same;
         });
}

/// Whether a copy to `type` keeps every value, but for rounding.
inline bool is_in_range_of(const at::Tensor& chunk, c10::ScalarType type) {
  const Scalar to = dtype_of(type).scalar;
  const Scalar from = dtype_of(chunk).scalar;
  if (!is_floating(to)) {
    const at::Tensor narrowed = chunk.to(type);
    return narrowed.to(c10::kDouble).equal(chunk.to(c10::kDouble));
  }
  // Up to half a step above the largest number still rounds to it.
  const double limit = range_of(to).largest * (1 + power_of_two(-mantissa_bits(to) - 2));
  const bool has_infinity = to >= Scalar::F16 || to == Scalar::E5M2;
  if (to == Scalar::F64 || (has_infinity && is_floating(from) && range_of(from).largest <= limit))
    return true;
  const DenseSource source =
      strided_source(chunk.is_complex() ? at::view_as_real(chunk.resolve_conj()) : chunk);
  const Stats stats = Reduction(source, Options(), 0).scan();
  return (has_infinity || inf_count(stats) == 0) &&
         (!stats.min || (stats.min->as<double>() >= (to == Scalar::E8M0 ? 0 : -limit) &&
                         stats.max->as<double>() <= limit));
}

/// Why the kinds, shapes or dtypes keep `source` from being copied into `target`; else "".
inline std::string misfit(const at::Tensor& target, const at::Tensor& source) {
  return inspect_all(
      {target, source}, kFactsOnly, [&](const std::vector<Subject>& both) -> std::string {
        const Facts& ours = both[0].facts;
        const Facts& theirs = both[1].facts;
        if (!theirs.has_values())
          return "is " + state_text(theirs.state, theirs.reason, false) + " in the file";
        if (ours.state == State::Unreadable || ours.state == State::Undefined)
          return "is " + state_text(ours.state, ours.reason, false) + " in the module";
        if (ours.shape != theirs.shape) {
          const bool is_turned =
              ours.shape.size() == 2 && theirs.shape == std::vector{ours.shape[1], ours.shape[0]};
          return "is " + shape_text(theirs.shape) + " in the file, not " + shape_text(ours.shape) +
                 (is_turned ? ": it may be the transpose" : "");
        }
        if (ours.kind != Kind::Dense || theirs.kind == Kind::Nested ||
            at::has_internal_overlap(target) == at::MemOverlap::Yes)
          return "is not dense on both sides, or overlaps itself";
        const bool is_convertible =
            ours.dtype->family <= Family::Complex && theirs.dtype->family <= Family::Quantized &&
            c10::canCast(theirs.kind == Kind::Quantized ? c10::kFloat : source.scalar_type(),
                         target.scalar_type());
        // Masks are saved as bytes by older versions of PyTorch.
        const bool is_mask =
            target.scalar_type() == c10::kBool && source.scalar_type() == c10::kByte;
        if (ours.dtype == theirs.dtype || is_mask || is_convertible) return "";
        return concat("is ", theirs.dtype->name, " in the file, which does not fit ",
                      ours.dtype->name);
      });
}

/// Whether the values of `source` survive the copy, for two that have no `misfit`. It reads enough
/// to verify any checksum, and throws if that fails.
inline bool values_fit(const at::Tensor& target, const at::Tensor& source) {
  return unobserved([&] {
    const at::Tensor values = dense_values(source);
    if (values.numel() == 0) return true;
    if (values.dtype() == target.dtype() || target.scalar_type() == c10::kBool) {
      in_memory(view_of_storage(values, values.scalar_type(), {1}, {1}, values.storage_offset()));
      return true;
    }
    bool all_fit = true;
    for_each_chunk_read({values}, [&](const Tensors& chunk) {
      all_fit &= is_in_range_of(chunk[0], target.scalar_type());
    });
    return all_fit;
  });
}

/// The caller has switched gradients off.
inline void copy_into(const at::Tensor& target, const at::Tensor& source) {
  const at::Tensor values = dense_values(source);
  if (file_data_of(values) == nullptr) {
    target.copy_(values);
    return;
  }
  for_each_chunk_read({target, values}, [](const Tensors& chunk) { chunk[0].copy_(chunk[1]); });
}

LOVELY_END_DETAIL
