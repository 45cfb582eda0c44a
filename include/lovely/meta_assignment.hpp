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
  LOVELY_API MetaDataAssignmentGuard();
  LOVELY_API ~MetaDataAssignmentGuard();
  MetaDataAssignmentGuard(const MetaDataAssignmentGuard&) = delete;
  MetaDataAssignmentGuard& operator=(const MetaDataAssignmentGuard&) = delete;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include <torch/library.h>

#include <memory>
#include <mutex>

#include "lovely/detail/classify.hpp"

namespace lovely::detail {

struct MetaAssignment {
  std::mutex mutex;
  int guards = 0;
  std::unique_ptr<torch::Library> library;
};

LOVELY_SHARED MetaAssignment& meta_assignment() {
  static auto* const instance = new MetaAssignment();  // Never destroyed: a guard may be static.
  return *instance;
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// set_data copies fields from one TensorImpl to another, so both must be of the plain class.
inline bool accepts_data_of(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& t) {
    const c10::TensorImpl& impl = *t.unsafeGetTensorImpl();
    return typeid(impl) == typeid(c10::TensorImpl) && !is_python_subclass(t);
  };
  return self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set()) ||
         (self.is_meta() && is_plain(self) && is_plain(from));
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API MetaDataAssignmentGuard::MetaDataAssignmentGuard() {
  detail::MetaAssignment& state = detail::meta_assignment();
  const std::lock_guard<std::mutex> lock(state.mutex);
  if (state.guards == 0) {
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                    c10::DispatchKey::Meta, __FILE__, __LINE__);
    library->impl("_has_compatible_shallow_copy_type", &detail::accepts_data_of);
    state.library = std::move(library);
  }
  ++state.guards;
}

LOVELY_API MetaDataAssignmentGuard::~MetaDataAssignmentGuard() {
  detail::MetaAssignment& state = detail::meta_assignment();
  const std::lock_guard<std::mutex> lock(state.mutex);
  if (--state.guards == 0) state.library.reset();
}

}  // namespace lovely
#endif
