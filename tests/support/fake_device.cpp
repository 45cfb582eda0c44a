#include "support/fake_device.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/strides.h>
#include <torch/library.h>
#include <torch/version.h>

#include <cstring>
#include <map>

#if TORCH_VERSION_MINOR >= 10
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#endif

namespace lovely::test {
namespace {

void release(void* context) {
  const std::unique_ptr<std::vector<char>> block(static_cast<std::vector<char>*>(context));
  fake_device().allocated -= static_cast<int64_t>(block->size());
}

c10::DataPtr acquire(size_t bytes) {
  auto* block = new std::vector<char>(bytes);
  FakeDevice& device = fake_device();
  device.allocated += static_cast<int64_t>(bytes);
  device.peak = std::max(device.peak, device.allocated);
  return {block->data(), block, release, kFake};
}

#if TORCH_VERSION_MINOR >= 10
struct Allocator : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override { return acquire(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = fake_device().allocated;
    stats.allocated_bytes[0].peak = fake_device().peak;
    stats.reserved_bytes[0].current = 2 * fake_device().peak;
    return stats;
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
};
#else
struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) const override { return acquire(bytes); }
};
#endif

Allocator allocator;

/// The same memory, as a CPU tensor.
at::Tensor host_view(const at::Tensor& t) {
  if (!t.defined() || t.device() != kFake) return t;
  char* data =
      static_cast<char*>(t.storage().mutable_data()) + t.storage_offset() * t.element_size();
  at::Tensor view = at::from_blob(data, t.sizes(), t.strides(), t.scalar_type());
  view._set_conj(t.is_conj());
  view._set_neg(t.is_neg());
  return view;
}

/// An expanded dimension is read once.
void count_traffic(const at::Tensor& t) {
  if (!t.defined()) return;
  TORCH_CHECK(fake_device().has_float64 || t.device() != kFake || t.scalar_type() != c10::kDouble,
              "this device has no kernel for float64");
  int64_t bytes = t.element_size();
  for (int64_t dim = 0; dim < t.dim(); ++dim) bytes *= t.stride(dim) == 0 ? 1 : t.size(dim);
  fake_device().bytes_moved += bytes;
}

at::Tensor allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) {
  // As on MPS, only the real dtype is refused outright.
  TORCH_CHECK(fake_device().has_float64 || fake_device().allocates_any_dtype ||
                  (dtype != c10::kDouble &&
                   (dtype != c10::kComplexDouble || c10::multiply_integers(sizes) == 0)),
              "this device has no float64");
  return at::detail::empty_strided_generic(
      sizes, strides, &allocator, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), dtype);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         c10::optional<c10::ScalarType> dtype,
                         c10::optional<c10::Layout> /*layout*/,
                         c10::optional<c10::Device> /*device*/, c10::optional<bool> /*pinned*/) {
  return allocate(sizes, strides, dtype.value_or(c10::kFloat));
}

at::Tensor empty(c10::IntArrayRef sizes, c10::optional<c10::ScalarType> dtype,
                 c10::optional<c10::Layout> /*layout*/, c10::optional<c10::Device> /*device*/,
                 c10::optional<bool> /*pinned*/, c10::optional<c10::MemoryFormat> /*format*/) {
  return allocate(sizes, c10::contiguous_strides(sizes), dtype.value_or(c10::kFloat));
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool /*non_blocking*/) {
  if (to.is_cpu()) {
    TORCH_CHECK(fake_device().sticky_error.empty(), fake_device().sticky_error);
    ++fake_device().host_reads;
    fake_device().bytes_read += static_cast<int64_t>(to.nbytes());
  }
  ++fake_device().operators;
  count_traffic(from);
  count_traffic(to);
  host_view(to).copy_(host_view(from));
  if (to.is_cpu() && fake_device().after_read) fake_device().after_read();
  return to;
}

/// Runs the CPU's kernel on the same memory. Views need none of it, and keep their tensor.
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == "aten::_local_scalar_dense" || schema.name() == "aten::nonzero" ||
      schema.name() == "aten::masked_select" || schema.name() == "aten::equal") {
    ++fake_device().host_reads;
  }
  const bool is_view = !schema.is_mutable() && !schema.returns().empty() &&
                       schema.returns()[0].alias_info() != nullptr;
  if (is_view) return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);

  const std::string& missing = fake_device().missing_operator;
  TORCH_CHECK_NOT_IMPLEMENTED(missing.empty() || schema.name().find(missing) == std::string::npos,
                              "this device lacks ", schema.name());
  ++fake_device().operators;
  std::map<const c10::TensorImpl*, at::Tensor> originals;
  const auto to_host = [&](const at::Tensor& t) {
    at::Tensor view = host_view(t);
    // An empty `out` is resized by its kernel, so it needs memory that can grow.
    if (t.defined() && t.numel() == 0) view = at::empty(t.sizes(), t.scalar_type());
    originals[view.unsafeGetTensorImpl()] = t;
    return view;
  };
  for (auto slot = stack->end() - static_cast<ptrdiff_t>(schema.arguments().size());
       slot != stack->end(); ++slot) {
    const c10::Argument& parameter = schema.arguments().end()[slot - stack->end()];
    if (slot->isTensor() && !parameter.is_out()) count_traffic(slot->toTensor());
    if (slot->isTensor()) *slot = to_host(slot->toTensor());
    if (slot->isDevice()) *slot = c10::Device(c10::kCPU);
    if (!slot->isTensorList()) continue;
    std::vector<at::Tensor> list = slot->toTensorVector();
    std::for_each(list.begin(), list.end(), count_traffic);
    std::transform(list.begin(), list.end(), list.begin(), to_host);
    *slot = list;
  }
  const torch::jit::Stack arguments = *stack;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (auto slot = stack->end() - static_cast<ptrdiff_t>(schema.returns().size());
       slot != stack->end(); ++slot) {
    if (!slot->isTensor() || !slot->toTensor().defined()) continue;
    const at::Tensor result = slot->toTensor();
    count_traffic(result);
    const auto original = originals.find(result.unsafeGetTensorImpl());
    if (original != originals.end() && original->second.sizes() == result.sizes()) {
      *slot = original->second;
      continue;
    }
    at::Tensor moved = allocate(result.sizes(), result.strides(), result.scalar_type());
    host_view(moved).copy_(result);
    if (original != originals.end()) {
      c10::TensorImpl* out = original->second.unsafeGetTensorImpl();
      out->set_storage_keep_dtype(moved.storage());
      out->set_sizes_and_strides(moved.sizes(), moved.strides());
      moved = original->second;
    }
    *slot = moved;
  }
}

struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kPrivateUse1; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kFake; }
  c10::Device getDevice() const override { return kFake; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kFake);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
#if TORCH_VERSION_MINOR >= 14
  bool isStreamCapturing(const c10::Stream& /*stream*/) const override {
    return fake_device().is_capturing;
  }
#endif
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  c10::SetAllocator(c10::kPrivateUse1, &allocator);
#if TORCH_VERSION_MINOR >= 10
  c10::register_privateuse1_backend("privateuseone");  // Autograd needs it to be the accelerator.
  at::RegisterPrivateUse1HooksInterface(new Hooks());
#endif
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  // Their default forms call `out=` kernels, whose promotion rules are stricter.
  for (const char* name : {"cat", "sum.dim_IntList", "any", "all"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

}  // namespace

FakeDevice& fake_device() {
  static FakeDevice device;
  return device;
}

at::Tensor on_fake_device(const at::Tensor& t) {
  const auto bytes = static_cast<int64_t>(t.storage().nbytes());
  const at::Tensor storage = allocate({bytes / t.element_size()}, {1}, t.scalar_type());
  std::copy_n(static_cast<const char*>(t.storage().data()), storage.nbytes(),
              static_cast<char*>(storage.storage().mutable_data()));
  fake_device().reset();
  return storage.as_strided(t.sizes(), t.strides(), t.storage_offset());
}

}  // namespace lovely::test
