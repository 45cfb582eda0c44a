// A tensor's layout and memory.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/description.hpp"
#include "lovely/detail/config.hpp"

namespace lovely {

/// Shape, strides, sizes in bytes and flags of any tensor. Reads no values and never throws.
///
///     std::cout << lovely::describe(batch[0]) << '\n';  // Shows that it keeps the batch alive.
LOVELY_API Description describe(const at::Tensor& t);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/describe.hpp"
#include "lovely/detail/facts.hpp"

namespace lovely {

LOVELY_API Description describe(const at::Tensor& t) {
  Description description;
  if (!t.defined()) return description;
  const detail::QuietScope quiet;
  detail::Classified it = detail::classify(t);
  Summary& facts = it.facts;
  if (facts.numel) detail::set_count(facts, *facts.numel);
  description.defined = true;
  description.unreadable_reason = facts.reason;
  description.shape = facts.shape;
  if (detail::has_shape(facts)) description.dim = static_cast<int64_t>(facts.shape.size());
  description.numel = facts.numel;
  description.dtype = facts.dtype;
  description.element_size = facts.element_size;
  description.logical_bytes = facts.nbytes;
  description.device = facts.device;
  description.layout = facts.layout;
  description.is_view = t.is_view();
  description.is_conj = t.is_conj();
  description.is_neg = t.is_neg();
  description.is_complex = t.is_complex();
  description.is_floating_point = t.is_floating_point();
  description.requires_grad = t.requires_grad();
  description.is_leaf = t.is_leaf();
  if (!facts.numel) return description;  // Asking a symbolic tensor more would add guards.

  const detail::RawOperatorScope raw;
  detail::attempt(facts, [&] { detail::describe_memory(description, it); });
  return description;
}

}  // namespace lovely
#endif
