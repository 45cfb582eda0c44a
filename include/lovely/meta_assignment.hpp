// Lets set_data give a meta tensor real data.
#pragma once

#include "lovely/detail/config.hpp"

namespace lovely {

/// While one is alive on any thread, `set_data` on a dense meta tensor materialises it on the
/// value's device, and every handle to it sees the data.
///
///     lovely::MetaDataAssignmentGuard guard;
///     for (auto& p : model->named_parameters()) p->set_data(checkpoint.at(p.key()));
///
/// Guards nest and may overlap across threads; the last one out restores LibTorch's refusal. A
/// thread that calls `set_data` on a meta tensor meanwhile should hold one of its own.
class MetaDataAssignmentGuard {
 public:
  [[nodiscard]] LOVELY_API MetaDataAssignmentGuard();
  LOVELY_API ~MetaDataAssignmentGuard();
  MetaDataAssignmentGuard(const MetaDataAssignmentGuard&) = delete;
  MetaDataAssignmentGuard& operator=(const MetaDataAssignmentGuard&) = delete;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/meta_assignment-inl.hpp"
#endif
