// Timing and memory measurement for the benchmarks.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

namespace lovely::bench {

using Job = std::function<void()>;

inline double seconds(const Job& job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

/// The median time of `job` over that of `unit`. They alternate, so both meet the same load.
inline double ratio(const Job& job, const Job& unit, int rounds = 21) {
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    const double reference = seconds(unit);
    ratios.push_back(seconds(job) / reference);
  }
  return median(ratios);
}

inline double status_mib(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

/// How far the peak of resident memory rises during `job`, after free memory is given back.
inline double extra_mib(const Job& job) {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = status_mib("VmRSS:");
  job();
  return std::max(0.0, status_mib("VmHWM:") - before);
}

}  // namespace lovely::bench
