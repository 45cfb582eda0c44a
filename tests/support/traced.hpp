// What the tests of the DivergenceTracer share.
#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "lovely/divergence.hpp"
#include "support/ports.hpp"
#include "support/tensors.hpp"

namespace lovely::test {

template <class Reference>
Divergence traced(const Reference& reference, const std::function<void()>& run,
                  const DivergenceOptions& options = {}) {
  const DivergenceTracer tracer(reference, options);
  run();
  Divergence report = tracer.report();
  UNSCOPED_INFO(report);
  return report;
}

/// The same with what `run` returns.
template <class Reference, class Run>
Divergence traced_result(const Reference& reference, Run run) {
  const DivergenceTracer tracer(reference);
  Divergence report = tracer.report(run());
  UNSCOPED_INFO(report);
  return report;
}

inline std::string first_of(const Divergence& report) {
  return report ? "none" : report.first.value_or(report.problem);
}

inline std::string hints_of(const Divergence& report) { return c10::Join("\n", report.hints); }

inline const Divergence::Row& row_named(const Divergence& report, const std::string& name) {
  const auto row = std::find_if(report.rows.begin(), report.rows.end(),
                                [&](const auto& each) { return each.name == name; });
  REQUIRE(row != report.rows.end());
  return *row;
}

}  // namespace lovely::test
