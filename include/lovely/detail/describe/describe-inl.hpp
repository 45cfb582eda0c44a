// The definitions of what lovely/describe.hpp declares.
#pragma once

#include "lovely/describe.hpp"
#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/classify/graph_memory.hpp"
#include "lovely/detail/describe/memory.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"

LOVELY_BEGIN_DETAIL

/// `t` is the tensor as the program has it, with any wrappers, whose flags are the ones to show.
inline Description description_of(const at::Tensor& t, Subject& subject) {
  Facts& facts = subject.facts;
  if (facts.numel) facts.set_count(*facts.numel);  // A sparse tensor's bytes become the dense ones.
  Description description;
  description.defined = true;
  description.unreadable_reason = facts.reason;
  description.shape = facts.shape;
  if (facts.has_shape()) description.dim = static_cast<int64_t>(facts.shape.size());
  description.numel = facts.numel;
  description.dtype = facts.dtype->name;
  description.element_size = facts.element_size;
  description.logical_bytes = facts.nbytes;
  description.device = device_name(facts);
  description.layout = layout_name(facts);
  description.is_view = t.is_view();
  description.is_conj = t.is_conj();
  description.is_neg = t.is_neg();
  description.is_complex = t.is_complex();
  description.is_floating_point = t.is_floating_point();
  description.requires_grad = t.requires_grad();
  description.is_leaf = t.is_leaf();
  // Without a count the sizes are symbolic, and asking for more would add guards to the program.
  if (facts.numel) attempt(facts, [&] { describe_memory(description, subject); });
  if (subject.autograd.node != nullptr)
    attempt(facts, [&] { description.graph = graph_memory_of(t, subject.autograd.node); });
  return description;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Description detail::describe_alone(const at::Tensor& t) {
  if (!t.defined()) return {};
  return inspect(t, kFactsOnly, [&](Subject& subject) { return description_of(t, subject); });
}

LOVELY_API Description describe(const at::Tensor& t) {
  if (!t.defined()) return {};
  return detail::inspect(t, detail::kAutograd, [&](detail::Subject& subject) {
    return detail::description_of(t, subject);
  });
}

}  // namespace lovely
