// Keeps inspection from ruining the capture of a graph, as any wait for the device would.
#pragma once

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/api.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"

LOVELY_BEGIN_DETAIL

/// Throws if the current stream of `device` is being captured.
inline void require_no_capture(c10::Device device) {
  const cuda_api::Runtime* runtime = cuda_runtime_for(device);
  if (runtime == nullptr || !runtime->driver.failure.empty()) {
    // Without CUDA's driver, as on ROCm and XPU, only LibTorch can tell.
    const auto* backend = device.is_cpu() ? nullptr : backend_of(device.type());
    if (backend != nullptr && is_capturing(backend->getStream(device), 0))
      cannot_read("a graph is being captured");
    return;
  }
  cuda_api::Handle stream = nullptr;
  try {
    stream = current_stream(*runtime, device);
  } catch (const cuda_api::Failure&) {
    return;  // There is no way to ask, which should not make every tensor unreadable.
  }
  int capture = cuda_api::kCaptureStatusNone;
  const int status = runtime->driver.cuStreamIsCapturing(stream, &capture);
  // The error means that this is the default stream, which would wait for one being captured.
  if (status == cuda_api::kErrorCaptureImplicit ||
      (status == 0 && capture != cuda_api::kCaptureStatusNone)) {
    cannot_read("a CUDA graph is being captured");
  }
}

/// A capture on some other stream forbids allocating and waiting on every thread, unless the
/// thread says that its work is none of the capture's.
class OutsideAnyCapture {
 public:
  OutsideAnyCapture() : runtime_(cuda_runtime()) {
    if (runtime_ == nullptr || !runtime_->driver.failure.empty() ||
        runtime_->driver.cuThreadExchangeStreamCaptureMode(&mode_) != 0) {
      runtime_ = nullptr;
    }
  }

  ~OutsideAnyCapture() {
    if (runtime_ != nullptr) runtime_->driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }

  OutsideAnyCapture(const OutsideAnyCapture&) = delete;
  OutsideAnyCapture& operator=(const OutsideAnyCapture&) = delete;

 private:
  const cuda_api::Runtime* runtime_;
  int mode_ = cuda_api::kCaptureModeRelaxed;
};

LOVELY_END_DETAIL
