// A table's totals, in which tied weights and shared storage count once.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "lovely/describe.hpp"
#include "lovely/description.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

class Totals {
 public:
  /// Returns the name under which the same tensor was added before, or "".
  std::string add(const std::string& name, const at::Tensor& t) {
    const Description tensor = describe(t);
    if (!tensor.defined || tensor.numel.value_or(0) == 0) return "";
    const bool has_storage = tensor.strides && tensor.unreadable_reason.empty() && t.has_storage();
    const void* owner = has_storage ? static_cast<const void*>(storage_of(t)) : &impl_of(t);
    const View view{owner,          tensor.dtype,  tensor.storage_offset, tensor.shape,
                    tensor.strides, tensor.is_neg, tensor.is_conj};
    if (const auto [first, is_new] = names_.emplace(view, name); !is_new) return first->second;

    Storage& storage = storages_[owner];
    if (!storage.regions.insert(region_of(tensor)).second) return "";
    storage.bytes = tensor.storage_bytes.value_or(has_storage ? t.storage().nbytes() : 0);
    // Views that overlap cannot hold more elements together than their storage does.
    const auto capacity =
        static_cast<int64_t>(storage.bytes / static_cast<uint64_t>(tensor.element_size));
    const bool shared = storage.elements > 0;
    storage.elements =
        shared ? std::max(storage.elements, std::min(capacity, storage.elements + *tensor.numel))
               : *tensor.numel;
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
  static std::vector<int64_t> region_of(const Description& tensor) {
    std::vector<int64_t> spans;
    for (size_t dim = 0; tensor.strides && dim < tensor.shape.size(); ++dim) {
      if (tensor.shape[dim] > 1) spans.push_back(tensor.shape[dim] * (*tensor.strides)[dim]);
    }
    std::sort(spans.begin(), spans.end());
    spans.insert(spans.end(), {tensor.storage_offset.value_or(0), tensor.numel.value_or(0)});
    return spans;
  }

  std::map<View, std::string> names_;
  std::map<const void*, Storage> storages_;
};

LOVELY_END_DETAIL
