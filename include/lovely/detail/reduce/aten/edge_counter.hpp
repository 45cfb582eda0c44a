// The histogram's pass, by ATen operators.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/reduce/aten/widening.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

/// Finds each value's bin by bisection, and adds 1 to it. Integer sums are the same in any order.
class AtenEdgeCounter {
 public:
  /// `sample` has the dtype and the device of all parts, which hold `nan_count` NaN together.
  AtenEdgeCounter(const at::Tensor& sample, const Widening& widening, const Edges& edges,
                  int64_t nan_count)
      : widening_(widening),
        edge_count_(edges.size()),
        compares_(must_compare(sample.device())),
        nan_count_(nan_count) {
    host_limits_ = at::empty({static_cast<int64_t>(edges.size())}, widening_.dtype());
    char* next = static_cast<char*>(host_limits_.data_ptr());
    for (const Number edge : edges) {
      if (widening_.dtype() == c10::kFloat) store(next, edge_as<float>(edge));
      if (widening_.dtype() == c10::kDouble) store(next, edge.as<double>());
      if (widening_.dtype() == c10::kLong) store(next, widening_.widened_integer(edge));
      next += widening_.size();
    }
    // A blocking copy would wait for the device.
    limits_ = host_limits_.to(sample.device(), widening_.dtype(), /*non_blocking=*/true);
  }

  void add(const at::Tensor& part, int64_t repeats) {
    at::Tensor& total = totals_[repeats];
    widening_.for_each_stored_chunk(part, 8, [&](const at::Tensor& chunk) {
      if (compares_) {
        add_comparisons(total, widening_(chunk));
      } else {
        add_to_bins(total, widening_(chunk));
      }
    });
  }

  void request(Readback& readback) {
    for (const auto& [repeats, total] : std::exchange(totals_, {}))
      tickets_.emplace_back(repeats, readback.request(compares_ ? total : total.sum(1)));
  }

  EdgeCounts counts() const {
    std::vector<int64_t> total;
    for (const auto& [repeats, ticket] : tickets_) {
      std::vector<int64_t> own;
      for (const Number count : read_numbers(ticket.get())) own.push_back(count.as<int64_t>());
      add_counts(total, own, repeats);
    }
    if (compares_) return total;
    total.back() -= nan_count_;  // Bisection puts NaN above every edge.
    return counts_above(total);
  }

 private:
  /// In deterministic mode, scatter_add_ on these devices sorts its indices, which takes memory and
  /// waits. There the values are compared with one edge after another.
  static bool must_compare(c10::Device device) {
    const bool sorts = device.is_cuda() || device.is_xpu() || cuda_runtime_for(device) != nullptr;
    return (sorts && at::globalContext().deterministicAlgorithms()) ||
           (device.is_mps() && !kMpsCanBucketize);
  }

  void add_comparisons(at::Tensor& total, const at::Tensor& x) const {
    Tensors counts;
    for (const at::Tensor& limit : limits_.unbind()) counts.push_back(x.ge(limit).sum(c10::kInt));
    const at::Tensor row = at::stack(counts).to(c10::kLong);
    total = total.defined() ? total.add(row) : row;
  }

  /// Each bin has a row of counters, so that neighbouring threads do not wait for the same one.
  void add_to_bins(at::Tensor& total, const at::Tensor& x) {
    int64_t lanes = 4096;
    const auto bins = static_cast<int64_t>(edge_count_) + 1;
    while (lanes > 64 && lanes * bins > 1 << 17) lanes /= 2;
    if (!total.defined()) total = x.new_zeros({bins, lanes}, c10::kInt);
    if (!one_.defined()) one_ = x.new_ones({1, 1}, c10::kInt);

    const at::Tensor found =
        at::bucketize(x, limits_, /*out_int32=*/false, /*right=*/true).view(-1);
    const int64_t rest = found.numel() % lanes;
    const int64_t whole = found.numel() - rest;
    const auto scatter = [&](const at::Tensor& rows) {
      total.scatter_add_(0, rows, one_.expand(rows.sizes()));
    };
    if (whole > 0) scatter(found.narrow(0, 0, whole).view({-1, lanes}));
    if (rest > 0) scatter(found.narrow(0, whole, rest).view({1, rest}));
  }

  Widening widening_;
  size_t edge_count_;
  bool compares_;
  int64_t nan_count_;
  /// It must outlive the copy that it is the source of.
  at::Tensor host_limits_;
  at::Tensor limits_;
  at::Tensor one_;
  /// By the number of repeats.
  std::map<int64_t, at::Tensor> totals_;
  std::vector<std::pair<int64_t, Readback::Ticket>> tickets_;
};

LOVELY_END_DETAIL
