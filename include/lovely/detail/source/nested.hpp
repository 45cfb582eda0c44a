// The components of a nested tensor, strided or jagged.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/memory/components.hpp"
#include "lovely/detail/memory/elements.hpp"
#include "lovely/detail/memory/storage.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/source.hpp"

LOVELY_BEGIN_DETAIL

class NestedSource final : public Source {
 public:
  explicit NestedSource(const at::Tensor& t) : components_(nested_components(t)) {}

  /// Components that follow each other in memory, as they usually all do, are one part.
  void for_each_part(const PartVisitor& visit) const override {
    for (size_t next = 0; next < components_.size();) {
      const at::Tensor& first = components_[next++];
      if (!is_flat(first)) {
        strided_source(first).for_each_part(visit);
        continue;
      }
      int64_t count = first.numel();
      for (; next < components_.size(); count += components_[next++].numel()) {
        const at::Tensor& component = components_[next];
        if (!is_flat(component) || !component.is_alias_of(first) ||
            component.storage_offset() != first.storage_offset() + count) {
          break;
        }
      }
      strided_source(
          view_of_storage(first, first.scalar_type(), {count}, {1}, first.storage_offset()))
          .for_each_part(visit);
    }
  }

  void for_each_run(const RunVisitor& visit) const override {
    for (const at::Tensor& component : components_) strided_source(component).for_each_run(visit);
  }

  std::vector<std::vector<int64_t>> value_shapes() const override {
    std::vector<std::vector<int64_t>> shapes;
    shapes.reserve(components_.size());
    for (const at::Tensor& component : components_)
      shapes.push_back(strided_source(component).value_shapes()[0]);
    return shapes;
  }

  std::unique_ptr<Source> slice(int64_t index, Facts& facts) const override {
    const at::Tensor& component = components_.at(static_cast<size_t>(index));
    facts.kind = Kind::Dense;
    facts.layout = c10::kStrided;
    facts.set_shape(component.sizes().vec());
    return std::make_unique<DenseSource>(strided_source(component));
  }

 private:
  static bool is_flat(const at::Tensor& t) {
    return has_real_storage(t) && t.is_contiguous() && !t.is_neg();
  }

  Tensors components_;
};

LOVELY_END_DETAIL
