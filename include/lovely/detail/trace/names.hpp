// Finds which tensor of the model an operand is, or is a view of.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/walk/contents.hpp"

LOVELY_BEGIN_DETAIL

inline at::Tensor gradient_of(const at::Tensor& t) {
  return inspect(t, kAutograd, [](const Subject& subject) { return subject.autograd.grad; });
}

/// The tensors that can hold a NaN, and their gradients.
inline Tensors with_gradients(const std::vector<NamedTensor>& named) {
  Tensors all;
  for (const NamedTensor& item : named) {
    for (const at::Tensor& t : {item.tensor, gradient_of(item.tensor)}) {
      if (can_hold_nan(t)) all.push_back(t);
    }
  }
  return all;
}

/// It is made for each finding, because gradients come and go, and parameters can move.
class ModelNames {
 public:
  /// During a backward pass other threads may be setting the gradients, so they are left out then.
  ModelNames(const std::vector<NamedTensor>& named, bool names_gradients) {
    for (const NamedTensor& item : named) {
      add(item.tensor, item.name);
      if (names_gradients) add(gradient_of(item.tensor), item.name + ".grad");
    }
  }

  /// "" if it is none of them. Of two names for one tensor, the first stands.
  std::string of(const at::Tensor& t) const {
    const auto [first, last] = by_memory_.equal_range(memory_of(t));
    const ByteRange part = byte_range_of(t);
    for (auto entry = first; entry != last; ++entry) {
      const ByteRange whole = byte_range_of(entry->second.tensor);
      if (whole.first <= part.first && part.end <= whole.end) return entry->second.name;
    }
    return "";
  }

 private:
  void add(const at::Tensor& t, const std::string& name) {
    if (t.defined()) by_memory_.emplace(memory_of(t), NamedTensor{name, t});
  }

  std::multimap<const void*, NamedTensor> by_memory_;
};

LOVELY_END_DETAIL
