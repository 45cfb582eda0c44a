// The definitions of what lovely/meta_assignment.hpp declares.
#pragma once

#include <torch/library.h>

#include <atomic>
#include <memory>
#include <typeinfo>
#include <utility>

#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/meta_assignment.hpp"

namespace lovely::detail {

/// Hold a ProcessLock.
struct MetaAssignment {
  int guards = 0;
  std::unique_ptr<torch::Library> library;
};

LOVELY_SHARED MetaAssignment& meta_assignment() {
  static std::atomic<MetaAssignment*> slot{nullptr};
  return made_once(slot);
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// set_data copies fields from one TensorImpl to another, so both must be of the plain class.
inline bool accepts_data_of(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& t) {
    const c10::TensorImpl& impl = impl_of(t);
    return typeid(impl) == typeid(c10::TensorImpl) && !is_python_subclass(t);
  };
  return impl_of(self).has_compatible_shallow_copy_type(from.key_set()) ||
         (self.is_meta() && is_plain(self) && is_plain(from));
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API MetaDataAssignmentGuard::MetaDataAssignmentGuard() {
  detail::MetaAssignment& state = detail::meta_assignment();
  const detail::ProcessLock lock;
  if (state.guards == 0) {
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                    c10::DispatchKey::Meta, __FILE__, __LINE__);
    library->impl(detail::kSetDataCheck, &detail::accepts_data_of);
    state.library = std::move(library);
  }
  ++state.guards;
}

LOVELY_API MetaDataAssignmentGuard::~MetaDataAssignmentGuard() {
  detail::MetaAssignment& state = detail::meta_assignment();
  const detail::ProcessLock lock;
  if (--state.guards == 0) state.library.reset();
}

}  // namespace lovely
