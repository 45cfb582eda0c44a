// Runs the LibTorch-free reducer, with a chosen instruction set.
#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "lovely/detail/reduce/cpu/host.hpp"

namespace lovely::test {

inline void run_in_order(size_t count, const std::function<void(size_t)>& task) {
  for (size_t i = 0; i < count; ++i) task(i);
}

inline void run_on_own_threads(size_t count, const std::function<void(size_t)>& task) {
  std::vector<std::thread> threads;
  for (size_t i = count; i-- > 0;) threads.emplace_back(task, i);
  for (std::thread& thread : threads) thread.join();
}

inline std::vector<detail::Isa> available_isas() {
  std::vector<detail::Isa> all;
  for (int isa = 0; isa <= static_cast<int>(detail::best_isa()); ++isa)
    all.push_back(static_cast<detail::Isa>(isa));
  return all;
}

/// The second pass of a HostReducer that has scanned one part.
template <class Reducer, class Part>
Stats second_pass(Reducer& reducer, const Part& part, int64_t repeats = 1) {
  const detail::DefaultFloatEnvironment environment;
  Stats stats = reducer.stats();
  if (detail::deserves_histogram(stats)) {
    const detail::Edges edges = detail::edges_between(*stats.min, *stats.max);
    reducer.count(part, repeats, edges);
    stats.histogram = detail::histogram_from(reducer.edge_counts(edges), stats);
  }
  return stats;
}

template <class Reducer, class Part>
Stats both_passes(Reducer& reducer, const Part& part, int64_t repeats = 1) {
  const detail::DefaultFloatEnvironment environment;
  reducer.scan(part, repeats);
  return second_pass(reducer, part, repeats);
}

template <class T>
detail::Strided memory_of(const std::vector<T>& values) {
  const auto size = static_cast<int64_t>(values.size());
  const int64_t stride = 1;
  return {values.data(), sizeof(T), &size, &stride, 1, detail::Strided::Order::Memory};
}

inline Stats stats_of(const std::vector<double>& values) {
  return both_passes(*detail::make_host_reducer({detail::Scalar::F64}, run_in_order),
                     memory_of(values));
}

}  // namespace lovely::test
