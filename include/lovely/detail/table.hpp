// A table's totals, and its choice of rows. Included by table.hpp, after its types.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "lovely/describe.hpp"
#include "lovely/detail/facts.hpp"

LOVELY_BEGIN_DETAIL

class Totals {
 public:
  /// Returns the name under which the same tensor was added before, or "".
  std::string add(const std::string& name, const at::Tensor& t) {
    const Description it = describe(t);
    if (!it.defined || it.numel.value_or(0) == 0) return "";
    const bool has_storage = it.strides && it.unreadable_reason.empty() && t.has_storage();
    const void* owner = has_storage ? static_cast<const void*>(t.storage().unsafeGetStorageImpl())
                                    : t.unsafeGetTensorImpl();
    const View view{owner,      it.dtype,  it.storage_offset, it.shape,
                    it.strides, it.is_neg, it.is_conj};
    if (const auto [first, is_new] = names_.emplace(view, name); !is_new) return first->second;

    Storage& storage = storages_[owner];
    if (!storage.regions.insert(region_of(it)).second) return "";
    storage.bytes = it.storage_bytes.value_or(has_storage ? t.storage().nbytes() : 0);
    // Views that overlap cannot hold more elements together than their storage does.
    const auto capacity =
        static_cast<int64_t>(storage.bytes / static_cast<uint64_t>(it.element_size));
    const bool shared = storage.elements > 0;
    storage.elements =
        shared ? std::max(storage.elements, std::min(capacity, storage.elements + *it.numel))
               : *it.numel;
    return "";
  }

  int64_t elements() const {
    int64_t total = 0;
    for (const auto& entry : storages_) total += entry.second.elements;
    return total;
  }

  uint64_t bytes() const {
    uint64_t total = 0;
    for (const auto& entry : storages_) total += entry.second.bytes;
    return total;
  }

 private:
  using View = std::tuple<const void*, std::string, std::optional<int64_t>, std::vector<int64_t>,
                          std::optional<std::vector<int64_t>>, bool, bool>;
  struct Storage {
    int64_t elements = 0;
    uint64_t bytes = 0;
    std::set<std::vector<int64_t>> regions;
  };

  /// The same for views of the same elements, however they are transposed.
  static std::vector<int64_t> region_of(const Description& it) {
    std::vector<int64_t> spans;
    for (size_t dim = 0; it.strides && dim < it.shape.size(); ++dim) {
      if (it.shape[dim] > 1) spans.push_back(it.shape[dim] * (*it.strides)[dim]);
    }
    std::sort(spans.begin(), spans.end());
    spans.insert(spans.end(), {it.storage_offset.value_or(0), it.numel.value_or(0)});
    return spans;
  }

  std::map<View, std::string> names_;
  std::map<const void*, Storage> storages_;
};

/// Keeps `count` rows in their order, the most alarming ones first.
inline void keep_most_telling(std::vector<Table::Row>& rows, int64_t count, bool gradients) {
  if (static_cast<int64_t>(rows.size()) <= count) return;
  std::vector<std::pair<int, size_t>> order;
  for (size_t i = 0; i < rows.size(); ++i)
    order.emplace_back(-alarm_level(rows[i].summary, gradients), i);
  std::sort(order.begin(), order.end());
  order.resize(static_cast<size_t>(count));
  std::sort(order.begin(), order.end(), [](auto a, auto b) { return a.second < b.second; });
  std::vector<Table::Row> kept;
  kept.reserve(order.size());
  for (const auto& entry : order) kept.push_back(std::move(rows[entry.second]));
  rows = std::move(kept);
}

LOVELY_END_DETAIL
