// A table's totals, in which tied weights and shared storage count once.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "lovely/describe.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/table/element_count.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/types/table.hpp"

LOVELY_BEGIN_DETAIL

class Totals {
 public:
  /// Returns the name under which the same tensor was added before, or "".
  std::string add(const NamedTensor& named) {
    const at::Tensor& t = named.tensor;
    const Description tensor = describe_alone(t);
    if (!tensor.defined || tensor.numel.value_or(0) == 0) return "";
    const bool has_storage = tensor.strides && tensor.unreadable_reason.empty() && t.has_storage();
    const void* owner = has_storage ? static_cast<const void*>(storage_of(t)) : &impl_of(t);
    bytes_[owner] = tensor.storage_bytes.value_or(has_storage ? t.storage().nbytes() : 0);

    const Region region =
        has_storage ? Region(tensor.storage_offset.value_or(0), tensor.shape, *tensor.strides)
                    : Region(0, {*tensor.numel}, {1});
    const auto count_in = [&](ElementCount& count) {
      count.add(owner, tensor.element_size, region);
    };
    count_in(all_);
    if (named.role == NamedTensor::Role::Parameter) count_in(parameters_);
    if (named.role == NamedTensor::Role::Buffer) count_in(buffers_);
    if (tensor.requires_grad && tensor.is_leaf) count_in(trainable_);

    const View view{owner,          tensor.dtype,  tensor.storage_offset, tensor.shape,
                    tensor.strides, tensor.is_neg, tensor.is_conj};
    const auto [first, is_new] = names_.emplace(view, named.name);
    return is_new ? "" : first->second;
  }

  void put_in(Table& table) {
    table.total_elements = all_.total();
    table.parameter_elements = parameters_.total();
    table.buffer_elements = buffers_.total();
    table.trainable_elements = trainable_.total();
    for (const auto& entry : bytes_) {
      if (__builtin_add_overflow(table.total_bytes, entry.second, &table.total_bytes))
        table.total_bytes = UINT64_MAX;
    }
  }

 private:
  using View = std::tuple<const void*, std::string, std::optional<int64_t>, std::vector<int64_t>,
                          std::optional<std::vector<int64_t>>, bool, bool>;

  std::map<View, std::string> names_;
  std::map<const void*, uint64_t> bytes_;
  ElementCount all_;
  ElementCount parameters_;
  ElementCount buffers_;
  ElementCount trainable_;
};

LOVELY_END_DETAIL
