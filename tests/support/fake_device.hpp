// A stand-in accelerator on the PrivateUse1 key. Its memory is the host's, and it keeps count.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>

namespace lovely::test {

struct FakeDevice {
  /// Copies to the host, and `item` calls: each would wait for a real device.
  int64_t host_reads = 0;
  int64_t bytes_read = 0;
  /// Operators other than views and allocations, and the bytes that they read and write.
  int64_t operators = 0;
  int64_t bytes_moved = 0;
  int64_t allocated = 0;
  int64_t peak = 0;
  bool has_float64 = true;
  /// As on Intel Arc, float64 can be allocated even if no kernel takes it.
  bool allocates_any_dtype = false;
  /// An operator whose name contains this is not implemented.
  std::string missing_operator;
  bool is_capturing = false;
  /// Unless empty, every read by the host fails with it.
  std::string sticky_error;
  /// Called after each copy to the host.
  std::function<void()> after_read;

  /// Starts counting reads and the peak afresh.
  void reset() {
    host_reads = bytes_read = operators = bytes_moved = 0;
    peak = allocated;
  }
};

FakeDevice& fake_device();

inline const c10::Device kFake(c10::kPrivateUse1, 0);

/// A copy on the stand-in device, with the same strides. Resets the counts.
at::Tensor on_fake_device(const at::Tensor& t);

}  // namespace lovely::test
