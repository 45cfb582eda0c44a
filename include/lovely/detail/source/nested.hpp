// The components of a nested tensor, strided or jagged.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/detail/storage/elements.hpp"

LOVELY_BEGIN_DETAIL

/// Joins components that follow each other in memory, as they usually all do.
class ComponentRun {
 public:
  explicit ComponentRun(at::Tensor first) : first_(std::move(first)), count_(first_.numel()) {}

  bool can_take(const at::Tensor& next) const {
    return is_flat(first_) && is_flat(next) && next.is_alias_of(first_) &&
           next.storage_offset() == first_.storage_offset() + count_;
  }
  void take(const at::Tensor& next) { count_ += next.numel(); }

  DenseSource source() const {
    if (count_ == first_.numel()) return strided_source(first_);
    return strided_source(
        view_of_storage(first_, first_.scalar_type(), {count_}, {1}, first_.storage_offset()));
  }

 private:
  static bool is_flat(const at::Tensor& t) {
    return has_real_storage(t) && t.is_contiguous() && !t.is_neg() && !t.is_conj();
  }

  at::Tensor first_;
  int64_t count_;
};

class NestedSource final : public Source {
 public:
  explicit NestedSource(const at::Tensor& t) : components_(t) {}

  void for_each_part(const PartVisitor& visit) const override {
    for (size_t next = 0; next < components_.size();) {
      ComponentRun run(components_[next++]);
      for (; next < components_.size(); ++next) {
        const at::Tensor component = components_[next];
        if (!run.can_take(component)) break;
        run.take(component);
      }
      run.source().for_each_part(visit);
    }
  }

  void for_each_run(const RunVisitor& visit) const override {
    components_.for_each(
        [&](const at::Tensor& component) { strided_source(component).for_each_run(visit); });
  }

  std::vector<std::vector<int64_t>> value_shapes() const override {
    std::vector<std::vector<int64_t>> shapes;
    components_.for_each([&](const at::Tensor& component) {
      shapes.push_back(strided_source(component).value_shapes()[0]);
    });
    return shapes;
  }

  std::unique_ptr<Source> slice(int64_t index, Facts& facts) const override {
    const at::Tensor component = components_[static_cast<size_t>(index)];
    facts.kind = Kind::Dense;
    facts.layout = c10::kStrided;
    facts.set_shape(component.sizes().vec());
    return std::make_unique<DenseSource>(strided_source(component));
  }

  const NestedComponents& components() const { return components_; }

 private:
  NestedComponents components_;
};

LOVELY_END_DETAIL
