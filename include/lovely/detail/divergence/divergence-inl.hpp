// The definitions of what lovely/divergence.hpp declares.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/divergence/by_key.hpp"
#include "lovely/detail/divergence/listener.hpp"
#include "lovely/detail/divergence/verdict.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/divergence.hpp"

LOVELY_BEGIN_DETAIL

inline Expectation expectation_from(const char* function, const Contents& contents,
                                    const DivergenceOptions& options) {
  check_options(function, options);
  Expectation expectation{
      {}, {}, contents.unseen, options, report_options(function, default_options())};
  for (const NamedTensor& named : contents.tensors) {
    if (auto reference = reference_of(named, expectation.printing, expectation.skipped))
      expectation.references.push_back(std::move(*reference));
  }
  return expectation;
}

class RunningTrace final : public Tracing {
 public:
  explicit RunningTrace(Expectation expectation)
      : listener_(std::make_shared<DivergenceListener>(std::move(expectation))) {
    start_listening("DivergenceTracer", listener_);
  }
  ~RunningTrace() override { stop_listening(listener_.get()); }
  RunningTrace(const RunningTrace&) = delete;
  RunningTrace& operator=(const RunningTrace&) = delete;

  Divergence report() const override {
    const DefaultFloatEnvironment environment;
    const Expectation& expectation = listener_->expectation();
    const Record record = listener_->record();
    Divergence report;
    if (record.outputs.empty()) {
      report.problem = "no operator has run since the tracer was made";
      for (const Reference& reference : expectation.references)
        report.rows.push_back({reference.name});
    } else {
      report = Verdict(expectation, record).report();
    }
    report.options = expectation.printing;
    report.not_compared = expectation.skipped;
    if (record.unread_outputs > 0)
      report.not_compared.push_back(
          {counted(record.unread_outputs, "output"), record.unread_cause});
    if (record.is_full)
      report.not_compared.push_back(
          {"the rest of the run",
           "the tracer stops after " + std::to_string(kMostOutputs) + " outputs"});
    return report;
  }

 private:
  std::shared_ptr<DivergenceListener> listener_;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::unique_ptr<detail::Tracing> detail::start_tracing(
    const Contents& reference, const std::string& weights, const DivergenceOptions& options) {
  const DefaultFloatEnvironment environment;
  Expectation expectation = expectation_from("DivergenceTracer", reference, options);
  mark_repeats(expectation.references);
  expectation.weights = parse_weights(weights);
  return std::make_unique<RunningTrace>(std::move(expectation));
}

LOVELY_API Divergence detail::divergence_by_key(const Contents& actual, const Contents& expected,
                                                const DivergenceOptions& options) {
  const DefaultFloatEnvironment environment;
  check_options("divergence", options);
  return KeyedVerdict(actual, expected, options, report_options("divergence", default_options()))
      .report();
}

}  // namespace lovely
