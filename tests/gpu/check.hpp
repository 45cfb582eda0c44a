// What the checks on a real GPU share. A machine with a GPU and a wheel may have no Catch2.
#pragma once

#include <c10/core/Device.h>
#include <fmt/format.h>

#include <map>
#include <string>

#include "lovely/options.hpp"

namespace lovely::gpu {

inline const c10::Device kGpu(c10::kCUDA, 0);
inline int failures = 0;

inline std::map<std::string, void (*)()>& checks() {
  static std::map<std::string, void (*)()> by_name;
  return by_name;
}

/// Defines a check. Its name must also stand in CMakeLists.txt.
#define GPU_CHECK(name)                                                 \
  void check_##name();                                                  \
  const bool has_##name = checks().emplace(#name, check_##name).second; \
  void check_##name()

inline void expect(bool holds, const std::string& what) {
  if (!holds) fmt::print("FAILED: {}\n", what);
  failures += holds ? 0 : 1;
}

inline void expect_same(const std::string& found, const std::string& right,
                        const std::string& what) {
  expect(found == right, fmt::format("{}:\n{}\nbut expected:\n{}", what, found, right));
}

inline Options using_kernel(bool fused, bool histogram = true) {
  Options options;
  options.cuda_kernel = fused;
  options.show_histogram = histogram;
  return options;
}

}  // namespace lovely::gpu
