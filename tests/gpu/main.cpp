// Runs one check. Each has a process of its own, because an assert on the device ends its use.
#include "gpu/check.hpp"
#include "lovely/detail/libtorch/devices.hpp"

int main(int count, char** arguments) {
  const std::string name = count > 1 ? arguments[1] : "symbols";
  const bool can_run = name == "symbols" ? c10::impl::hasDeviceGuardImpl(at::kCUDA)
                                         : lovely::detail::device_count(at::kCUDA) > 0;
  if (!can_run) {
    fmt::print("Skipped: no GPU, or no CUDA in this LibTorch.\n");
    return 77;
  }
  lovely::gpu::checks().at(name)();
  return lovely::gpu::failures == 0 ? 0 : 1;
}
