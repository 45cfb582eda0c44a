// How many keys each query of an attention sees.
//
// Note [Masks are counted]
// A mask that is wrong for one token can change a layer by less than 16-bit noise does, so no limit
// on values finds it. Counts are exact in any dtype, and stay the same however a port arranges its
// heads, chunks and cache. A softmax shows its mask only through its scores, and a score that is
// merely low may be masked or not, so each query has a least and a most count.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <locale>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

/// A row is one query in one head. A blind one has all its keys masked, as for padding. Programs
/// differ in what they let such a row see, and it has the count 0.
class KeyCounts {
 public:
  static constexpr int64_t kNoQuery = -1;

  KeyCounts() = default;

  /// Reads `text()`, or several of those with spaces between.
  explicit KeyCounts(const std::string& text) {
    std::istringstream words(text);
    words.imbue(std::locale::classic());
    int64_t keys = 0;
    for (Tally tally; words >> keys >> tally.at_least >> tally.at_most >> tally.query;)
      add(keys, tally);
  }

  /// Each count of keys with its Tally. lovely_record.py writes the same.
  std::string text() const {
    std::string text;
    for (const auto& [keys, tally] : by_keys_)
      text += fmt::format("{}{} {} {} {}", text.empty() ? "" : " ", keys, tally.at_least,
                          tally.at_most, tally.query);
    return text;
  }

  uint64_t rows() const { return rows_; }

  void add_rows(int64_t least, int64_t most, uint64_t rows, int64_t query) {
    add(least, {rows, 0, kNoQuery});
    add(most, {0, rows, query});
  }

  void operator+=(const KeyCounts& other) {
    for (const auto& [keys, tally] : other.by_keys_) add(keys, tally);
  }

  /// How a port's counts of as many rows differ from these recorded ones; "" if they need not.
  std::string fault_of(const KeyCounts& port) const {
    if (blind_rows() == port.blind_rows()) return fault_in_order(port);
    const bool fits = blind_rows() > port.blind_rows() ? fits_in(port) : port.fits_in(*this);
    return fits ? "" : "the port's attention lets a query see more or fewer keys than recorded";
  }

 private:
  /// The rows for which one count of keys is the least, and those for which it is the most.
  struct Tally {
    uint64_t at_least = 0;
    uint64_t at_most = 0;
    /// That of the latter, if they have the same.
    int64_t query = kNoQuery;

    void add_rows(const Tally& other) {
      at_least += other.at_least;
      at_most += other.at_most;
    }
  };

  uint64_t blind_rows() const {
    const auto found = by_keys_.find(0);
    return found != by_keys_.end() ? found->second.at_most : 0;
  }

  /// Both tallies of each count but 0.
  std::map<int64_t, std::pair<Tally, Tally>> beside(const KeyCounts& other) const {
    std::map<int64_t, std::pair<Tally, Tally>> both;
    for (const auto& [keys, tally] : by_keys_) both[keys].first = tally;
    for (const auto& [keys, tally] : other.by_keys_) both[keys].second = tally;
    both.erase(0);
    return both;
  }

  /// In sorted order, no row's least count may exceed the most of its counterpart.
  std::string fault_in_order(const KeyCounts& port) const {
    Tally recorded;
    Tally ours;
    std::string fault;
    for (const auto& [keys, tallies] : beside(port)) {
      if (ours.at_most > recorded.at_least && tallies.first.at_least > 0)
        fault = fault_text("fewer", keys, tallies.first.query);
      recorded.add_rows(tallies.first);
      ours.add_rows(tallies.second);
      if (recorded.at_most > ours.at_least) return fault_text("more", keys, tallies.first.query);
    }
    return fault;
  }

  /// A blind row may stand for any of the other's. So this asks only that no range of counts surely
  /// has more rows here than it can have there.
  bool fits_in(const KeyCounts& other) const {
    Tally ours;
    Tally theirs;
    // The most that a range gains by where it begins.
    uint64_t head_start = 0;
    for (const auto& [keys, tallies] : beside(other)) {
      if (theirs.at_most > ours.at_least)
        head_start = std::max(head_start, theirs.at_most - ours.at_least);
      ours.add_rows(tallies.first);
      theirs.add_rows(tallies.second);
      if (ours.at_most + head_start > theirs.at_least) return false;
    }
    return true;
  }

  static std::string fault_text(const char* more, int64_t keys, int64_t query) {
    return fmt::format("the port's attention lets {} see {} keys than the recorded {}",
                       query == kNoQuery ? "a query" : fmt::format("query {}", query), more, keys);
  }

  void add(int64_t keys, const Tally& more) {
    Tally& tally = by_keys_[keys];
    if (more.at_most > 0)
      tally.query = tally.at_most == 0 || tally.query == more.query ? more.query : kNoQuery;
    tally.add_rows(more);
    rows_ += more.at_most;
  }

  std::map<int64_t, Tally> by_keys_;
  uint64_t rows_ = 0;
};

/// The least and the most keys that a row of scores sees. One with a NaN counts as blind.
inline std::pair<int64_t, int64_t> keys_in_row(const float* scores, int64_t keys) {
  const float* end = scores + keys;
  const double top = *std::max_element(scores, end);
  if (std::any_of(scores, end, [](double x) { return is_nan(x); }) || top <= kMildestMask)
    return {0, 0};
  const double hidden = std::min(top, 0.0) - 8e3;
  return {std::count_if(scores, end, [&](double x) { return x >= top - 60; }),
          std::count_if(scores, end, [&](double x) { return x > hidden; })};
}

/// `scores` is plain, and broadcasts to `shape`, which ends with the queries and the keys. A bool
/// is true for a key that is seen. Call it `unobserved`.
inline KeyCounts key_counts_in(const at::Tensor& scores, const Sizes& shape, bool is_causal) {
  constexpr int64_t kValuesAtOnce = 1 << 20;
  const int64_t keys = shape.back();
  const int64_t queries = shape[shape.size() - 2];
  Sizes own = scores.sizes().vec();
  own.resize(std::max<size_t>(own.size(), 2) - 2);
  own.insert(own.end(), {queries, keys});
  const at::Tensor rows = scores.expand(own).reshape({-1, keys});
  const auto repeats = static_cast<uint64_t>(c10::multiply_integers(shape) / rows.numel());
  KeyCounts counts;
  int64_t query = 0;
  for (const at::Tensor& chunk : rows.split(std::max<int64_t>(kValuesAtOnce / keys, 1))) {
    const at::Tensor host =
        chunk.scalar_type() == c10::kBool ? on_host(chunk, false).log() : on_host(chunk, false);
    const auto* row = reinterpret_cast<const float*>(first_element(host));
    for (int64_t i = 0; i < host.size(0); ++i, row += keys, query = (query + 1) % queries) {
      const auto [least, most] = keys_in_row(row, is_causal ? std::min(query + 1, keys) : keys);
      counts.add_rows(least, most, repeats, queries > 1 ? query : KeyCounts::kNoQuery);
    }
  }
  return counts;
}

inline bool is_attention(const std::string& op) {
  return op == "aten::softmax" || op == "aten::_softmax" || op == "aten::special_softmax" ||
         op == "aten::scaled_dot_product_attention";
}

/// With its axes of size 1. Undefined if it cannot be read, or is one of a batch under vmap.
inline at::Tensor plain_values_of(const at::Tensor& t) {
  const Opened opened = open_values(t, false);
  if (!opened.values.defined() || opened.values.numel() != t.numel()) return {};
  return unobserved([&] { return opened.values.reshape(t.sizes()); });
}

inline KeyCounts key_counts_of_softmax(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor scores = plain_values_of(arguments[0].toTensor());
  if (!scores.defined() || !arguments[1].isInt()) return {};
  return unobserved([&] {
    const at::Tensor rows = scores.movedim(arguments[1].toInt(), -1);
    Sizes shape = rows.sizes().vec();
    shape.insert(shape.begin(), {1, 1});
    return key_counts_in(rows, shape, false);
  });
}

/// The arguments are the query, the key, the value, the mask, the dropout, and `is_causal`.
inline KeyCounts key_counts_of_fused(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor& query = arguments[0].toTensor();
  const at::Tensor& key = arguments[1].toTensor();
  const bool has_mask = arguments[3].isTensor() && arguments[3].toTensor().defined();
  const at::Tensor mask = has_mask ? plain_values_of(arguments[3].toTensor())
                                   : unobserved([] { return at::zeros({1}); });
  if (!mask.defined() || query.dim() < 2 || query.numel() == 0 || key.numel() == 0) return {};
  Sizes shape = query.sizes().vec();
  shape.back() = key.size(-2);
  return unobserved([&] { return key_counts_in(mask, shape, arguments[5].toBool()); });
}

/// For a call that `is_attention` and has not begun to run. It has no rows if it cannot be read.
inline KeyCounts key_counts_of(const RunningCall& running) {
  const DefaultFloatEnvironment environment;
  try {
    return ends_with(running.call->op->name, "softmax") ? key_counts_of_softmax(running.values)
                                                        : key_counts_of_fused(running.values);
  } catch (const std::exception&) {
    // The arguments are nested or do not fit, and it is for the operator to say so.
    return {};
  }
}

LOVELY_END_DETAIL
