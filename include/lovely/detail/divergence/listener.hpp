// What the tracer does around each operator. It reads a tensor only while it holds no lock, because
// a tensor may run the program's code.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/attention.hpp"
#include "lovely/detail/divergence/bits.hpp"
#include "lovely/detail/divergence/conclusion.hpp"
#include "lovely/detail/divergence/examine.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

class DivergenceListener final : public Listener {
 public:
  /// `bits` is set in the exact mode.
  DivergenceListener(std::shared_ptr<Model> model, std::unique_ptr<Run> run,
                     std::optional<RecordedBits> bits)
      : Listener(std::move(model)), run_(std::move(run)), bits_(std::move(bits)) {}

  bool is_resting() const override { return has_stopped_ && !bits_; }

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    return running.role().is_collective ? nullptr : std::make_unique<Event>(*this, running);
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    if (running.node != nullptr && leaf_of(*running.node).defined()) has_accumulated_ = true;
    if (!run_->recording.has_gradients || running.node == nullptr || running.gradients.empty() ||
        !running.gradients[0].isTensor())
      return nullptr;
    const at::Tensor leaf = leaf_of(*running.node);
    if (!leaf.defined()) return nullptr;
    const Opened weight = open_values(leaf, true);
    const Opened gradient = open_values(running.gradients[0].toTensor(), true);
    if (weight.values.defined() && gradient.values.defined())
      locked([&] {
        run_->training.add_gradient(run_->current, run_->noise, leaf, weight, gradient,
                                    running.call);
      });
    return nullptr;
  }

  /// `result` may be null.
  DraftDivergence conclusion(const Contents* result) const {
    const Options& printing = run_->printing;
    std::vector<ResultTensor> tensors;
    for (size_t i = 0; result != nullptr && i < result->tensors.size(); ++i) {
      const at::Tensor& t = result->tensors[i].tensor;
      Opened opened = open_values(t, true);
      tensors.push_back({result->tensors[i].name, std::move(opened),
                         summary_in_operator(t, printing, printing.show_histogram)});
      const TracerLock lock(run_.get());
      if (t.defined()) tensors.back().call = run_->flow.writer_of(t);
    }
    const TracerLock lock(run_.get());
    DraftDivergence draft = conclusion_of(*run_, result != nullptr ? &tensors : nullptr);
    if (bits_) add_bits(draft);
    if (has_accumulated_ && !run_->recording.has_gradients)
      draft.report.not_compared.push_back({"the port's gradients", "the recording has none"});
    if (has_updated_ && !run_->recording.has_updates)
      draft.report.not_compared.push_back({"the port's step", "the recording has none"});
    if (unread_ > 0)
      draft.report.not_compared.push_back({counted(unread_, "output"), unread_cause_});
    return draft;
  }

 private:
  /// This bounds the tracer's memory, at about 1 KiB for each.
  static constexpr size_t kMostOutputs = 1 << 20;

  struct Look {
    at::Tensor tensor;
    size_t id;
    Interest interest;
  };
  using Looks = c10::SmallVector<Look, 2>;

  class Event final : public OperatorEvent {
   public:
    Event(DivergenceListener& listener, const RunningCall& running) : listener_(listener) {
      // The gradients of a recording are those of the parameters.
      is_followed_ = !listener.has_stopped_ && (running.call->phase == Phase::Forward ||
                                                !listener.run_->recording.has_gradients);
      if (running.call->phase == Phase::Update &&
          std::any_of(running.arguments.begin(), running.arguments.end(),
                      [](const Operand& each) { return each.is_written && each.is_parameter; }))
        listener.has_updated_ = true;
      if (listener.model() != nullptr) place_ = listener.model()->place_of(*running.call);
      if (!is_followed_) return;
      arguments_ = listener.started(running, place_, step_);
      if (step_) values_.assign(running.values.begin(), running.values.end());
      if (std::optional<KeyCounts> keys = step_ ? step_->read(running) : std::nullopt)
        keys_ = std::make_shared<KeyCounts>(std::move(*keys));
    }

    void finish(const RunningCall& running) override {
      if (listener_.bits_) listener_.check_bits(running);
      if (is_followed_ && !running.threw)
        listener_.finished(running, std::move(arguments_), place_, step_, values_,
                           std::move(keys_));
    }

   private:
    DivergenceListener& listener_;
    bool is_followed_;
    InModel place_;
    OutputList arguments_;
    std::optional<AttentionStep> step_;
    /// The arguments, for the replay.
    std::vector<c10::IValue> values_;
    std::shared_ptr<const KeyCounts> keys_;
  };

  /// An error, such as that of a file that has changed, ends the check and not the program.
  template <class Work>
  void locked(Work work) {
    const TracerLock lock(run_.get());
    try {
      if (!run_->has_stopped) work();
    } catch (const std::exception& error) {
      stop("the check failed: " + cause_of(error));
    }
    has_stopped_ = run_->has_stopped;
  }

  void stop(const std::string& problem) {
    run_->has_stopped = true;
    run_->draft.report.problem = problem;
  }

  /// The arguments are read now, before the operator can change them.
  OutputList started(const RunningCall& running, const InModel& place,
                     std::optional<AttentionStep>& step) {
    const std::string& op = running.call->op->name;
    const bool takes_a_part = op == "aten::select" || op == "aten::slice" || op == "aten::narrow";
    c10::SmallVector<Measured, 4> places;
    for (const Operand& argument : running.arguments) {
      if (argument.is_read && !running.role().allocates) places.emplace_back(argument.tensor);
    }
    OutputList ids;
    c10::SmallVector<bool, 4> are_new;
    Looks looks;
    bool is_one_too_many = false;
    const auto choose = [&] {
      if (place.is_exact) note_module(place.module);
      for (size_t i = 0; i < ids.size(); ++i) {
        // An input of this pass may be older than the pass.
        if (!run_->flow.has(ids[i]))
          std::tie(ids[i], are_new[i]) = run_->flow.argument(places[i], takes_a_part);
        if (const Interest interest = interest_in_argument(*run_, ids[i], are_new[i], place))
          looks.push_back({places[i].tensor, ids[i], interest});
      }
      step = narrow_step(running, places, ids);
      if (step && run_->replay)
        run_->replay->prepare(running,
                              [&](const at::Tensor& t) { return attentions_.is_activation(t); });
    };
    locked([&] {
      for (const Measured& each : places) {
        const auto [id, is_new] = run_->flow.argument(each, takes_a_part);
        ids.push_back(id);
        are_new.push_back(is_new);
      }
      const bool starts_again =
          run_->anchors && running.call->phase == Phase::Forward &&
          (place.starts_pass ||
           share_an_anchor(run_->flow.anchors(*running.call, ids), *run_->anchors));
      is_one_too_many = starts_again && !run_->next;
      if (starts_again && run_->next) advance_to_next(*run_);
      if (!is_one_too_many && !run_->has_stopped) choose();
    });
    if (is_one_too_many) {
      std::vector<Opened> arguments;
      for (const Measured& each : places) arguments.push_back(open_values(each.tensor, false));
      locked([&] {
        if (run_->anchors)
          advance(*run_,
                  open_pass(run_->recording, pass_with_input(*run_, arguments), run_->names));
        if (!run_->has_stopped) choose();
      });
    }
    look_at(looks, place);
    return ids;
  }

  /// Empty where the values show any wrong mask.
  std::optional<AttentionStep> narrow_step(const RunningCall& running,
                                           c10::ArrayRef<Measured> places,
                                           const OutputList& arguments) {
    const Flow& flow = run_->flow;
    const auto is_narrow = [&](size_t id) { return run_->needs_masks(flow[id].epsilon); };
    const auto overwrites_shadow = [&](const Operand& each) {
      return each.is_written && run_->replay && run_->replay->shadows.has(each.tensor);
    };
    if (std::none_of(arguments.begin(), arguments.end(), is_narrow) &&
        std::none_of(running.arguments.begin(), running.arguments.end(), overwrites_shadow))
      return std::nullopt;
    return attentions_.step_of(*running.call->op, places, [&](size_t i) {
      return flow[arguments[i]].given != nullptr && !flow[flow.original(arguments[i])].is_input;
    });
  }

  /// See EndedCall. `read` has the arguments that the call has read.
  c10::SmallVector<double, 4> epsilons_of(const RunningCall& running, const OutputList& read) {
    c10::SmallVector<double, 4> epsilons;
    const size_t* id = read.begin();
    for (const Operand& argument : running.arguments) {
      const at::Tensor& t = argument.tensor;
      double& epsilon = epsilons.emplace_back(0);
      if (!argument.is_read || id == read.end()) continue;
      epsilon = run_->flow.has(*id) ? run_->flow[*id].epsilon : epsilon_of(dtype_of(t));
      ++id;
      // Noise may have chosen other indices, as those of an expert.
      if (has_fractions(t) ? attentions_.is_activation(t)
                           : t.scalar_type() != c10::kBool && is_narrow(epsilon))
        epsilon = infinity();
    }
    return epsilons;
  }

  void note_module(int32_t module) {
    for (Pass* pass : {&run_->current, run_->next ? &*run_->next : nullptr}) {
      for (int32_t each = module; pass != nullptr && !pass->used_modules[static_cast<size_t>(each)];
           each = model()->modules()[static_cast<size_t>(each)].parent)
        pass->used_modules[static_cast<size_t>(each)] = true;
    }
  }

  void finished(const RunningCall& running, OutputList arguments, const InModel& place,
                const std::optional<AttentionStep>& step, const std::vector<c10::IValue>& values,
                std::shared_ptr<const KeyCounts> keys) {
    bool writes = false;
    const auto outputs = outputs_of(running, writes);
    const c10::SmallVector<Measured, 2> places(outputs.begin(), outputs.end());
    Looks looks;
    std::optional<size_t> suspect;
    locked([&] {
      Flow& flow = run_->flow;
      if (flow.end() - flow.begin() >= kMostOutputs)
        return stop("a pass has more than " + std::to_string(kMostOutputs) + " outputs");
      if (running.role().allocates) {
        for (const Measured& each : places) flow.allocated(each);
        return;
      }
      const bool breaks_replay =
          run_->replay && !places.empty() && (step || run_->needs_masks(places[0].epsilon)) &&
          !run_->replay->follow({running, values, step.value_or(AttentionStep()),
                                 epsilons_of(running, arguments), outputs, writes});
      const size_t first = flow.call(running.call, std::move(arguments), places, writes);
      if (step && !places.empty()) {
        flow[first].keys = std::move(keys);
        flow[first].breaks_replay = breaks_replay;
        flow[first].ends_attention = step->ends_attention;
      }
      if (step) attentions_.note_results(*step, running, writes, places);
      for (size_t i = 0; i < places.size() && !running.is_still_writing; ++i) {
        if (const Interest interest = interest_in_output(*run_, first + i, writes, place))
          looks.push_back({outputs[i], first + i, interest});
      }
      if (!places.empty() && running.call->phase == Phase::Forward &&
          (may_abandon_pass(*run_, first) || should_open_pass(*run_, first)))
        suspect = first;
    });
    look_at(looks, place);
    if (suspect)
      locked([&] {
        run_->has_stopped = run_->flow.has(*suspect) && abandons_pass(*run_, *suspect, place);
      });
  }

  void look_at(const Looks& looks, const InModel& place) {
    if (looks.empty()) return;
    const DefaultFloatEnvironment environment;
    for (const Look& look : looks) {
      Opened opened = open_output(look.tensor);
      locked([&] {
        if (!run_->flow.has(look.id)) return;
        if (opened.values.defined() && opened.values.numel() == run_->flow[look.id].numel)
          return examine(*run_, look.id, look.tensor, std::move(opened), look.interest, place);
        if (unread_++ == 0)
          unread_cause_ =
              opened.values.defined() ? "it is a part of a batch, or packed" : opened.failure;
      });
    }
  }

  void check_bits(const RunningCall& running) {
    const std::optional<uint64_t> hash = hasher_.hash_of(running);
    const TracerLock lock(run_.get());
    if (hash) bits_->add(running.call, *hash);
  }

  /// An operator is a finer place than a layer, so it takes the lead in the report.
  void add_bits(DraftDivergence& draft) const {
    Divergence& report = draft.report;
    if (run_->flow.end() == 0 || (!bits_->first() && (bits_->is_complete() || report.first)))
      return;
    const std::string missing = bits_->first_missing();
    const std::string op = bits_->first() ? bits_->first()->op->name : missing;
    std::vector<std::string> hints{!bits_->first() ? "the run lacks this operator of the recording"
                                   : missing.empty() ? "the recording ends before this operator"
                                   : missing == op
                                       ? "it is the first whose bits differ"
                                       : "it is the first whose bits differ; the recording has " +
                                             missing + " next"};
    if (report.first) hints.push_back("the first tensor that differs is " + *report.first);
    report.first = fmt::format("operator {}, {}", bits_->count() + 1, op);
    report.is_operator = true;
    report.is_input = report.cannot_tell = false;
    report.problem.clear();
    report.hints = std::move(hints);
    report.actual = report.expected = std::nullopt;
    report.last_good.reset();
    report.pass = 0;
    draft.call = bits_->first();
    draft.operators.clear();
  }

  const std::unique_ptr<Run> run_;
  std::atomic<bool> has_stopped_{false};
  std::atomic<bool> has_accumulated_{false};
  std::atomic<bool> has_updated_{false};
  const OperatorHasher hasher_;
  // The rest needs a TracerLock, as `run_` does.
  std::optional<RecordedBits> bits_;
  AttentionFinder attentions_;
  int64_t unread_ = 0;
  /// Why the first of those outputs could not be read.
  std::string unread_cause_;
};

LOVELY_END_DETAIL
