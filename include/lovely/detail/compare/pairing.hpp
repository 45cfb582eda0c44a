// Pairs up the values of two sources of any kinds, as dense pieces. Sparse tensors cost their
// entries.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/unique_consecutive.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "lovely/detail/compare/dense.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/nested.hpp"
#include "lovely/detail/source/sparse.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

class Pairing {
 public:
  explicit Pairing(const Closeness& closeness) : closeness_(closeness) {}

  /// The sources have the same shape, and neither or both are nested. Returns false if the shapes
  /// of their components differ. Two dense ones may fill `passes`, as in `judge_in_order`.
  bool add(const Source& actual, const Source& expected, FirstPasses* passes) {
    const auto* sparse_actual = dynamic_cast<const SparseSource*>(&actual);
    const auto* sparse_expected = dynamic_cast<const SparseSource*>(&expected);
    if (const auto* nested = dynamic_cast<const NestedSource*>(&actual)) {
      return add_nested(nested->components(),
                        dynamic_cast<const NestedSource&>(expected).components());
    }
    if (sparse_actual != nullptr && sparse_expected != nullptr) {
      add_sparse(sparse_actual->sorted_entries(), sparse_expected->sorted_entries());
    } else if (sparse_actual != nullptr) {
      for_each_window(
          *sparse_actual, dynamic_cast<const DenseSource&>(expected),
          [&](const DenseSource& window, const DenseSource& dense) { add_piece(window, dense); });
    } else if (sparse_expected != nullptr) {
      for_each_window(
          *sparse_expected, dynamic_cast<const DenseSource&>(actual),
          [&](const DenseSource& window, const DenseSource& dense) { add_piece(dense, window); });
    } else {
      add_piece(dynamic_cast<const DenseSource&>(actual),
                dynamic_cast<const DenseSource&>(expected), passes);
    }
    return true;
  }

  /// It leaves out the zeros that two sparse tensors both lack.
  const PairTally& tally() const { return tally_; }
  /// The absolute and the relative one, each with one row-major index.
  const std::array<std::optional<Comparison::Difference>, 2>& worst() const { return worst_; }

 private:
  /// The pieces come in row-major order.
  void add_piece(const DenseSource& actual, const DenseSource& expected,
                 FirstPasses* passes = nullptr) {
    if (actual.value_count() == 0) return;
    const PairTally piece = judge_dense(actual, expected, closeness_, passes);
    const std::array<bool, 2> is_worst = tally_.append(piece);
    for (size_t kind = 0; kind < 2; ++kind) {
      const auto [error, index] = piece.worst[kind];
      if (is_worst[kind])
        worst_[kind] = {
            error, {tally_.worst[kind].index}, actual.value_at(index), expected.value_at(index)};
    }
  }

  bool add_nested(const NestedComponents& actual, const NestedComponents& expected) {
    for (size_t i = 0; i < actual.size(); ++i) {
      if (actual[i].sizes() != expected[i].sizes()) return false;
    }
    for (size_t next = 0; next < actual.size();) {
      ComponentRun ours(actual[next]);
      ComponentRun theirs(expected[next]);
      for (++next; next < actual.size(); ++next) {
        const at::Tensor our_next = actual[next];
        const at::Tensor their_next = expected[next];
        if (!ours.can_take(our_next) || !theirs.can_take(their_next)) break;
        ours.take(our_next);
        theirs.take(their_next);
      }
      add_piece(ours.source(), theirs.source());
    }
    return true;
  }

  /// The same entries, with all but the last `dense_rank` dimensions in their keys.
  static SparseEntries with_dense_rank(const SparseEntries& entries, int64_t dense_rank) {
    const int64_t last_moved = entries.values.dim() - 1 - dense_rank;
    if (last_moved == 0) return entries;
    const int64_t span = count_of(entries.values.sizes().slice(1, static_cast<size_t>(last_moved)));
    const at::Tensor keys =
        entries.keys.unsqueeze(1).mul(span).add(at::arange(span, entries.keys.options()));
    return {keys.flatten(), entries.values.flatten(0, last_moved)};
  }

  /// `count` rows, with `values` at `places` and zeros elsewhere.
  static at::Tensor spread(const at::Tensor& values, const at::Tensor& places, int64_t count) {
    const at::Tensor plain = reinterpret(values, plain_dtype_of_size(values.element_size()));
    std::vector<int64_t> sizes = values.sizes().vec();
    sizes[0] = count;
    return reinterpret(plain.new_zeros(sizes).index_copy_(0, places.to(values.device()), plain),
                       values.scalar_type());
  }

  void add_sparse(SparseEntries actual, SparseEntries expected) {
    const int64_t dense_rank = std::min(actual.values.dim(), expected.values.dim()) - 1;
    actual = with_dense_rank(actual, dense_rank);
    expected = with_dense_rank(expected, dense_rank);
    const Tensors own_keys{actual.keys.cpu(), expected.keys.cpu()};
    const at::Tensor keys =
        std::get<0>(at::unique_consecutive(std::get<0>(at::cat(own_keys).sort())));
    const DenseSource ours =
        strided_source(spread(actual.values, at::searchsorted(keys, own_keys[0]), keys.numel()));
    add_piece(ours, strided_source(spread(expected.values, at::searchsorted(keys, own_keys[1]),
                                          keys.numel())));
    for (std::optional<Comparison::Difference>& worst : worst_) {
      if (!worst) continue;
      const int64_t row = ours.value_count() / keys.numel();
      int64_t& index = worst->index[0];
      index = keys[index / row].item<int64_t>() * row + index % row;
    }
  }

  /// Visits each chunk of `dense` with the same part of `sparse`, made dense.
  template <class Visit>
  static void for_each_window(const SparseSource& sparse, const DenseSource& dense, Visit visit) {
    const SparseEntries entries = with_dense_rank(sparse.sorted_entries(), 0);
    const at::Tensor keys = entries.keys.cpu().contiguous();
    const auto* const all = reinterpret_cast<const int64_t*>(first_element(keys));
    int64_t start = 0;
    dense.for_each_chunk_with(
        dense, 1 << 18, [&](const DenseSource& chunk, const DenseSource& /*same*/) {
          const int64_t count = chunk.elements().numel();
          const int64_t first = std::lower_bound(all, all + keys.numel(), start) - all;
          const int64_t length =
              std::lower_bound(all, all + keys.numel(), start + count) - all - first;
          const at::Tensor window = spread(entries.values.narrow(0, first, length),
                                           keys.narrow(0, first, length).sub(start), count);
          visit(strided_source(window.view(chunk.elements().sizes())), chunk);
          start += count;
        });
  }

  Closeness closeness_;
  PairTally tally_;
  std::array<std::optional<Comparison::Difference>, 2> worst_;
};

LOVELY_END_DETAIL
