// The definitions of what lovely/divergence.hpp declares.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/divergence/by_key.hpp"
#include "lovely/detail/divergence/listener.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/libtorch/precision.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/divergence.hpp"

LOVELY_BEGIN_DETAIL

class RunningTrace final : public Tracing {
 public:
  RunningTrace(const TracedReference& reference, const Contents* model,
               const DivergenceOptions& options)
      : skipped_(reference.contents.unseen) {
    const Contents& contents = reference.contents;
    Recording recording = recording_from(contents);
    recording.handed_out = reference.handed_out;
    std::istringstream unrecorded(text_in(contents, kUnrecordedKey));
    for (std::string name; std::getline(unrecorded, name);)
      skipped_.push_back({name, "not recorded"});
    std::optional<RecordedBits> bits;
    LOVELY_ENSURE_VALUE(!options.exact || recording.hashes.defined(),
                        "lovely::DivergenceTracer: for exact, the reference must be one that a "
                        "Recorder wrote, but it has no \"",
                        kHashesName, '"');
    if (options.exact) bits.emplace(recording.hashes, text_in(contents, kOperatorsKey));
    const auto followed = model != nullptr ? std::make_shared<Model>(*model) : nullptr;
    listener_ = std::make_shared<DivergenceListener>(
        followed,
        std::make_unique<Run>(std::move(recording), followed,
                              Weights(text_in(contents, kWeightsKey)), options,
                              report_options("DivergenceTracer", default_options())),
        std::move(bits));
    start_listening("DivergenceTracer", listener_);
  }
  ~RunningTrace() override { stop_listening(listener_.get()); }
  RunningTrace(const RunningTrace&) = delete;
  RunningTrace& operator=(const RunningTrace&) = delete;

  Divergence report(const Contents* result) const override {
    const DefaultFloatEnvironment environment;
    const Contents given = result != nullptr ? with_tokens_as_tensor(*result) : Contents();
    DraftDivergence draft = listener_->conclusion(result != nullptr ? &given : nullptr);
    Divergence& report = draft.report;
    if (!given.unseen.empty() && !draft.has_ended())
      report.problem =
          "in the result, it " + given.unseen[0].reason + "; list its tensors in lovely::Members";
    if (draft.call && report.first) report.site = site_of(*draft.call, listener_->model());
    for (size_t i = 0; report.first && i < draft.operators.size(); ++i) {
      report.operators.push_back(draft.operators[i]->op->name);
      report.operator_sites.push_back(site_of(*draft.operators[i], listener_->model()));
      report.operator_sites.back().callers.clear();
    }
    report.not_compared.insert(report.not_compared.begin(), skipped_.begin(), skipped_.end());
    return std::move(report);
  }

 private:
  FullPrecision full_precision_;
  std::vector<Skipped> skipped_;
  std::shared_ptr<DivergenceListener> listener_;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::unique_ptr<detail::Tracing> detail::start_tracing(
    const TracedReference& reference, const Contents* model, const DivergenceOptions& options) {
  const DefaultFloatEnvironment environment;
  check_options("DivergenceTracer", options);
  return std::make_unique<RunningTrace>(reference, model, options);
}

LOVELY_API Divergence detail::divergence_by_key(const Contents& actual, const Contents& expected,
                                                const DivergenceOptions& options) {
  const DefaultFloatEnvironment environment;
  check_options("divergence", options);
  return KeyedVerdict(actual, expected, options, report_options("divergence", default_options()))
      .report();
}

}  // namespace lovely
