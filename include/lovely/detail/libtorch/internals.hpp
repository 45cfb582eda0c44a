// Every private name of LibTorch that lovely uses, and every layout that it mirrors. A later
// LibTorch may drop any of them. The tensor is then `unreadable`, or the feature says that it is
// missing, and all else goes on working. Only the first section cannot be done without.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/api/include/torch/version.h>

// Without this switch of LibTorch's, the autograd headers bring in every operator there is.
#pragma push_macro("AT_PER_OPERATOR_HEADERS")
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif
#if __has_include(<torch/csrc/autograd/node.h>)
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif
#include <torch/csrc/autograd/variable.h>
#pragma pop_macro("AT_PER_OPERATOR_HEADERS")

// The older vmap's header comes last, or it would make calls in functorch's ambiguous.
#if __has_include(<ATen/FunctionalTensorWrapper.h>)
#include <ATen/FunctionalTensorWrapper.h>
#endif
#if __has_include(<ATen/functorch/BatchedTensorImpl.h>)
#include <ATen/functorch/BatchedTensorImpl.h>
#endif
#if __has_include(<ATen/LegacyBatchedTensorImpl.h>)
#include <ATen/LegacyBatchedTensorImpl.h>
#endif
#if __has_include(<ATen/PythonTorchFunctionTLS.h>) && \
    __has_include(<c10/core/impl/TorchDispatchModeTLS.h>)
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#define LOVELY_HAS_PYTHON_MODES
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <unordered_map>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/optional.hpp"
#include "lovely/detail/libtorch/probes.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"

// These stay incomplete if their headers are gone.
// NOLINTBEGIN(readability-redundant-declaration)
namespace at {
struct BatchedTensorImpl;
struct FunctionalTensorWrapper;
namespace functorch {
struct BatchedTensorImpl;
}
}  // namespace at
// NOLINTEND(readability-redundant-declaration)

// Private data members. The tracer needs the first, and the debugger scripts the others.
namespace lovely::detail::members {
namespace {  // NOLINT: an explicit instantiation may stand only once in a program.

using AutogradMeta = torch::autograd::AutogradMeta;
using ViewMeta = torch::autograd::DifferentiableViewMeta;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1427  // The same warning, as nvcc has it.
#endif
// NOLINTBEGIN
LOVELY_FIND_MEMBER(record_inputs, at::RecordFunction, inputs_)
LOVELY_FIND_MEMBER(storage, c10::TensorImpl, storage_)
LOVELY_FIND_MEMBER(autograd, c10::TensorImpl, autograd_meta_)
LOVELY_FIND_MEMBER(version_counter, c10::TensorImpl, version_counter_)
LOVELY_FIND_MEMBER(sizes, c10::TensorImpl, sizes_and_strides_)
LOVELY_FIND_MEMBER(storage_offset, c10::TensorImpl, storage_offset_)
LOVELY_FIND_MEMBER(numel, c10::TensorImpl, numel_)
LOVELY_FIND_MEMBER(dtype_index, c10::TensorImpl, data_type_)
LOVELY_FIND_MEMBER(device, c10::TensorImpl, device_opt_)
LOVELY_FIND_MEMBER(keys, c10::TensorImpl, key_set_)
LOVELY_FIND_MEMBER(storage_data, c10::StorageImpl, data_ptr_)
LOVELY_FIND_MEMBER(storage_bytes, c10::StorageImpl, size_bytes_)
LOVELY_FIND_MEMBER(grad, AutogradMeta, grad_)
LOVELY_FIND_MEMBER(grad_fn, AutogradMeta, grad_fn_)
LOVELY_FIND_MEMBER(requires_grad, AutogradMeta, requires_grad_)
LOVELY_FIND_MEMBER(retains_grad, AutogradMeta, retains_grad_)
LOVELY_FIND_MEMBER(is_view, AutogradMeta, is_view_)
LOVELY_FIND_MEMBER(view_info, ViewMeta, backward_info_)
LOVELY_FIND_MEMBER(view_version, ViewMeta, attr_version_)
// NOLINTEND
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)
#pragma nv_diagnostic pop
#endif
#pragma GCC diagnostic pop

// Mirrored layouts. The scripts check each tensor that they reach, so a wrong one shows as invalid.
// NOLINTBEGIN(misc-definitions-in-headers): each file has its own, as it has the members above.
// The old c10::optional has its flag before the value, and the standard one after.
constexpr bool kFlagFirst = !std::is_same_v<OptionalDevice, std::optional<c10::Device>>;
constexpr size_t kDeviceInOptional = kFlagFirst ? 1 : 0;
constexpr size_t kBaseInViewInfo = kFlagFirst ? 8 : 0;
constexpr size_t kFlagInViewInfo = kFlagFirst ? 0 : view_info().size - 8;
constexpr size_t kVersionInCounter = sizeof(c10::intrusive_ptr_target);
// An IValue is a word of payload and then a tag, of which None is the first and Tensor the second.
constexpr size_t kTagInIValue = 8;
constexpr size_t kTensorTag = 1;
// An OrderedDict is a hash table, a vector of pairs and a string that says what its keys are. A
// Module has three of them after its virtual table and its weak pointer: parameters, buffers and
// children.
constexpr size_t kItemsInDict = sizeof(std::unordered_map<std::string, size_t>);
constexpr size_t kLabelInDict = kItemsInDict + sizeof(std::vector<int>);
constexpr size_t kDictsInModule = sizeof(void*) + sizeof(std::weak_ptr<int>);
// NOLINTEND(misc-definitions-in-headers)

}  // namespace
}  // namespace lovely::detail::members

LOVELY_BEGIN_DETAIL

// What every backend and LibTorch's own inline functions are built on.

inline c10::TensorImpl& impl_of(const at::Tensor& t) { return *t.unsafeGetTensorImpl(); }

/// Null for a tensor without one. Unlike `storage()`, this does not throw on a wrapper.
inline c10::StorageImpl* storage_of(const at::Tensor& t) {
  return impl_of(t).unsafe_storage().unsafeGetStorageImpl();
}

/// Null unless the device's backend is linked in.
inline const c10::impl::DeviceGuardImplInterface* backend_of(c10::DeviceType type) {
  return c10::impl::hasDeviceGuardImpl(type) ? c10::impl::getDeviceGuardImpl(type) : nullptr;
}

/// Gives the thread the dispatch keys that a new thread has, less `excluded`.
class FreshDispatchKeys {
 public:
  explicit FreshDispatchKeys(c10::DispatchKeySet excluded = {}) : guard_(keys_without(excluded)) {}

 private:
  static c10::impl::LocalDispatchKeySet keys_without(c10::DispatchKeySet excluded) {
    c10::impl::PODLocalDispatchKeySet keys{};
    keys.set_excluded(keys.excluded() | excluded);
    return keys;
  }

  c10::impl::ForceDispatchKeyGuard guard_;
};

// Methods whose names start with an underscore. Each throws if it is gone.

inline int64_t sparse_nnz(const at::Tensor& t) { return LOVELY_CALL(int64_t, t, _nnz()); }
inline at::Tensor coo_indices(const at::Tensor& t) {
  return LOVELY_CALL(at::Tensor, t, _indices());
}
inline at::Tensor coo_values(const at::Tensor& t) { return LOVELY_CALL(at::Tensor, t, _values()); }
inline at::Tensor forward_gradient(const at::Tensor& t) {
  return LOVELY_CALL(at::Tensor, t, _fw_grad(0));
}

/// The node that made a tensor, as it is stored. Unlike `grad_fn()`, this never replays a view.
inline const torch::autograd::Node* stored_node_of(const at::Tensor& t) {
  using Pointer = const torch::autograd::Node*;
  const auto* meta = torch::autograd::impl::get_autograd_meta(t);
  return meta != nullptr ? LOVELY_CALL(Pointer, *meta, grad_fn_.get()) : nullptr;
}

/// The tensor that `t` is a view of, as autograd knows it; undefined if it is no view.
inline at::Tensor base_of_view(const at::Tensor& t) {
  return t.is_view() ? LOVELY_CALL(at::Tensor, t, _base()) : at::Tensor();
}

/// Unlike asking for the tangent, this takes no lock.
inline bool may_have_tangent(const at::Tensor& t) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(t);
  return meta != nullptr && LOVELY_CALL(bool, *meta, fw_grad_.get());
}

/// Whether any tensor can have a forward gradient now.
inline bool is_forward_mode_active() {
  return torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr;
}

/// The sizes, the strides and the storage offsets of a strided nested tensor's components.
inline std::vector<at::Tensor> nested_tables(const at::Tensor& t) {
  return {LOVELY_CALL(at::Tensor, t, _nested_tensor_size()),
          LOVELY_CALL(at::Tensor, t, _nested_tensor_strides()),
          LOVELY_CALL(at::Tensor, t, _nested_tensor_storage_offsets())};
}

inline void set_negative_bit(const at::Tensor& t) { LOVELY_CALL(void, t, _set_neg(true)); }
inline void set_conjugate_bit(const at::Tensor& t) { LOVELY_CALL(void, t, _set_conj(true)); }

inline void copy_negative_and_conjugate_bits(const at::Tensor& from, const at::Tensor& to) {
  if (from.is_neg()) set_negative_bit(to);
  if (from.is_conj()) set_conjugate_bit(to);
}

// Operators and symbols that are found by name at run time.

/// Arguments that are left out get their defaults, and those that this version lacks are dropped.
inline c10::IValue call_operator(const std::string& name, torch::jit::Stack arguments) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
  if (!op) cannot_read("this LibTorch lacks " + name);
  const std::vector<c10::Argument>& parameters = op->schema().arguments();
  while (arguments.size() < parameters.size())
    arguments.push_back(parameters[arguments.size()].default_value().value_or(c10::IValue()));
  arguments.resize(parameters.size());
  op->callBoxed(arguments);
  return arguments.empty() ? c10::IValue() : arguments[0];
}

/// `name` is "values", "offsets", "lengths", "ragged_idx" or "jagged_dummy".
inline c10::IValue jagged_field(const at::Tensor& t, const std::string& name) {
  return call_operator("aten::_nested_get_" + name, {t});
}

/// `lengths` may be undefined. `sample` is any jagged tensor, which leads the call to their class.
inline at::Tensor make_jagged(const at::Tensor& values, const at::Tensor& offsets,
                              const at::Tensor& lengths, int64_t ragged_index,
                              const at::Tensor& sample) {
  return call_operator("aten::_nested_view_from_jagged",
                       {values, offsets, jagged_field(sample, "jagged_dummy"),
                        lengths.defined() ? c10::IValue(lengths) : c10::IValue(), ragged_index})
      .toTensor();
}

/// These throw unless the indices are sound. LibTorch's constructors do not look at them.
inline void validate_coo(const at::Tensor& indices, const at::Tensor& values,
                         c10::IntArrayRef sizes, bool is_coalesced) {
  call_operator("aten::_validate_sparse_coo_tensor_args", {indices, values, sizes, is_coalesced});
}
inline void validate_compressed(const at::Tensor& starts, const at::Tensor& others,
                                const at::Tensor& values, c10::IntArrayRef sizes,
                                c10::Layout layout) {
  call_operator("aten::_validate_sparse_compressed_tensor_args",
                {starts, others, values, sizes, layout});
}

/// The tables are those of `nested_tables`.
inline at::Tensor make_nested(const at::Tensor& buffer, const at::Tensor& sizes,
                              const at::Tensor& strides, const at::Tensor& offsets) {
  return call_operator("aten::_nested_view_from_buffer", {buffer, sizes, strides, offsets})
      .toTensor();
}

/// The same for all handles of one TorchScript module.
template <class Module>
const void* script_identity(const Module& module) {
  return module._ivalue().get();
}

/// What `set_data` asks before it accepts a value.
inline constexpr const char* kSetDataCheck = "_has_compatible_shallow_copy_type";

/// c10::cuda::CUDAStream::stream(). A CUDAStream holds nothing but a c10::Stream.
inline constexpr const char* kCudaStreamSymbol = "_ZNK3c104cuda10CUDAStream6streamEv";
using StreamGetter = void* (*)(const c10::Stream*);

/// By the name of its class, whose header needs Python's.
inline bool is_python_error(const std::exception& error) {
  return std::string_view(typeid(error).name()).find("python_error") != std::string_view::npos;
}

// The arguments of an operator. Without NDEBUG, the public RecordFunction::inputs() asserts on a
// flag that a release build of LibTorch never sets, so we read the member.

using OperatorArguments = c10::ArrayRef<const c10::IValue>;

inline constexpr bool kCanReadOperatorArguments =
    members::record_inputs().size == sizeof(OperatorArguments);

inline OperatorArguments arguments_of(const at::RecordFunction& record) {
  constexpr size_t kOffset = members::record_inputs().offset;
  if (!kCanReadOperatorArguments) return {};
  return *reinterpret_cast<const OperatorArguments*>(reinterpret_cast<const char*>(&record) +
                                                     kOffset);
}

// Wrappers. Each function gives the tensor inside, and appends any dimensions that vmap hid.

inline at::Tensor inside_vmap_wrapper(const at::Tensor& t, std::vector<int64_t>& batch_dims) {
  const auto& wrapper = reinterpret_cast<const at::functorch::BatchedTensorImpl&>(impl_of(t));
  batch_dims.push_back(LOVELY_CALL(int64_t, wrapper, bdim()));
  return LOVELY_CALL(at::Tensor, wrapper, value());
}

/// Autograd's batched gradients still use the vmap that came before functorch.
inline at::Tensor inside_old_vmap_wrapper(const at::Tensor& t, std::vector<int64_t>& batch_dims) {
  const auto& wrapper = reinterpret_cast<const at::BatchedTensorImpl&>(impl_of(t));
  const auto first = static_cast<ptrdiff_t>(batch_dims.size());
  const size_t count = LOVELY_CALL(size_t, wrapper, bdims().size());
  for (size_t i = 0; i < count; ++i)
    batch_dims.push_back(LOVELY_CALL(int64_t, wrapper, bdims()[i].dim()));
  std::sort(batch_dims.begin() + first, batch_dims.end());
  return LOVELY_CALL(at::Tensor, wrapper, value());
}

/// Applies pending updates first, as the tensor's next use would.
inline at::Tensor inside_functional_wrapper(const at::Tensor& t) {
  auto& wrapper = reinterpret_cast<at::FunctionalTensorWrapper&>(impl_of(t));
  LOVELY_CALL(void, wrapper, sync_());
  return LOVELY_CALL(at::Tensor, wrapper, value());
}

/// This wrapper's header needs another that is not shipped. So we mirror its first member, on the
/// versions where that is known to be right.
inline at::Tensor inside_grad_wrapper([[maybe_unused]] const at::Tensor& t) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 16
  return *reinterpret_cast<const at::Tensor*>(&impl_of(t) + 1);
#else
  cannot_read("functorch gradient wrapper of an unknown LibTorch");
#endif
}

/// Hides Python's function and dispatch modes, which even asking a subclass for its sizes calls.
class NoPythonModes {
#if defined(LOVELY_HAS_PYTHON_MODES)
  using Dispatch = c10::impl::TorchDispatchModeTLS;
  using Function = at::impl::PythonTorchFunctionTLS;

 public:
  NoPythonModes() {
    Function::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED);
    if (Dispatch::stack_len() == 0) return;
    dispatch_ = Dispatch::get_state();
    Dispatch::set_state({});
  }

  ~NoPythonModes() {
    Function::set_disabled_state(function_);
    if (dispatch_) Dispatch::set_state(*dispatch_);
  }

  NoPythonModes(const NoPythonModes&) = delete;
  NoPythonModes& operator=(const NoPythonModes&) = delete;

 private:
  at::impl::TorchFunctionDisabledState function_ = Function::get_disabled_state();
  std::optional<Dispatch> dispatch_;
#endif
};

LOVELY_END_DETAIL

#undef LOVELY_HAS_PYTHON_MODES
