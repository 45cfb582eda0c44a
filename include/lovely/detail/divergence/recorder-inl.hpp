// The definitions of what lovely/record.hpp declares.
#pragma once

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/divergence/attention.hpp"
#include "lovely/detail/divergence/bits.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/recording.hpp"
#include "lovely/detail/divergence/weights.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/precision.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/record.hpp"
#include "lovely/save.hpp"

LOVELY_BEGIN_DETAIL

/// A copy on the host that later operators cannot change. Undefined if it has no values.
inline at::Tensor snapshot_of(const at::Tensor& t) {
  const Opened opened = open_values(t, true);
  if (!opened.values.defined()) return {};
  return unobserved([&] {
    return opened.values
        .to(c10::kCPU, opened.values.scalar_type(), false, true, c10::MemoryFormat::Contiguous)
        .view(opened.shape);
  });
}

/// The tensors of a run under their names. Hold a TracerLock.
struct Tape {
  std::vector<NamedTensor> tensors;
  std::unordered_map<std::string, int> counts;
  std::vector<std::string> unrecorded;
  /// The KeyCounts of each attention, or kKernelMark, and the place in `tensors` of the one after
  /// it.
  std::vector<std::pair<std::string, size_t>> masks;
  /// The module whose output is the last of `tensors`, while more of its calls may follow.
  int32_t open_module = InModel::kNoModule;
  CallRef opener;
  /// The latest floating-point activation of the pass, and the output of its last module.
  at::Tensor latest;
  at::Tensor last_layer;
  bool has_output = true;
  /// The place of each `output`, and what takes it if the result is known.
  std::vector<std::pair<size_t, at::Tensor>> guesses;
  /// The model's tensors as they were before the step, and those that have had a gradient since.
  std::map<uint32_t, at::Tensor> before;
  std::set<uint32_t> with_gradient;

  void add(const std::string& name, const at::Tensor& t) {
    const int count = ++counts[name];
    const std::string key = count == 1 ? name : name + '#' + std::to_string(count);
    t.defined() ? tensors.push_back({key, t}) : unrecorded.push_back(key);
    open_module = InModel::kNoModule;
  }

  /// What the model returns is not known. Without a loss, it is taken to be what was computed last.
  void end_forward(bool has_loss) {
    if (std::exchange(has_output, true)) return;
    add("output", has_loss && last_layer.defined() ? last_layer : latest);
    if (latest.defined() && last_layer.defined())
      guesses.emplace_back(tensors.size() - 1, last_layer);
  }

  /// Notes the running statistics, or else the parameters.
  void note_tensors(const Model& model, bool buffers) {
    for (uint32_t i = 0; i < model.tensors().size(); ++i) {
      const Model::Tensor& tensor = model.tensors()[i];
      if (tensor.is_buffer == buffers && (!buffers || is_running_statistic(tensor.name)) &&
          before.count(i) == 0)
        before.emplace(i, snapshot_of(tensor_behind(tensor.weak)));
    }
  }

  void end_pass(const Model& model) {
    end_forward(false);
    if (with_gradient.empty()) return;
    std::vector<std::pair<std::string, at::Tensor>> updates;
    bool has_moved = false;
    for (const auto& item : before) {
      const at::Tensor now = snapshot_of(tensor_behind(model.tensors()[item.first].weak));
      if (!now.defined() || !item.second.defined() || now.sizes() != item.second.sizes()) continue;
      unobserved([&] {
        const bool is_changed = !now.equal(item.second);
        has_moved |= is_changed && !model.tensors()[item.first].is_buffer;
        if (is_changed || with_gradient.count(item.first) > 0)
          updates.emplace_back(
              model.tensors()[item.first].name,
              on_host(now, needs_double(now)).sub(on_host(item.second, needs_double(now))));
      });
    }
    if (!has_moved) return;
    for (const auto& [name, change] : updates) add("update:" + name, change);
    before.clear();
    with_gradient.clear();
    note_tensors(model, true);
  }
};

class RecordingListener final : public Listener {
 public:
  explicit RecordingListener(const Contents& model) : Listener(std::make_shared<Model>(model)) {
    for (const NamedTensor& named : model.tensors) {
      if (named.role != NamedTensor::Role::Buffer || is_running_statistic(named.name))
        weights_ += weight_line(named.name, named.tensor);
    }
    tape_.note_tensors(*this->model(), true);
  }

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    const InModel place = model()->place_of(*running.call);
    if (place.starts_pass) start_pass(running);
    // This is how backward() begins.
    if (running.call->op->name == "aten::ones_like" && running.call->phase != Phase::Backward &&
        stored_node_of(running.arguments[0].tensor) != nullptr &&
        running.arguments[0].tensor.numel() == 1) {
      at::Tensor loss = snapshot_of(running.arguments[0].tensor);
      const TracerLock lock(this);
      loss_ = std::move(loss);
    }
    return std::make_unique<Event>(
        *this, place, running.call->phase == Phase::Forward ? add_mask(running) : AttentionStep());
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    if (running.node == nullptr || running.gradients.empty() || !running.gradients[0].isTensor())
      return nullptr;
    const at::Tensor leaf = leaf_of(*running.node);
    const auto index = leaf.defined() ? model()->find(leaf) : std::nullopt;
    if (!index || !running.gradients[0].toTensor().defined()) return nullptr;
    const at::Tensor gradient = snapshot_of(running.gradients[0].toTensor());

    const TracerLock lock(this);
    tape_.end_forward(true);
    if (loss_.defined()) tape_.add("backward:loss", std::exchange(loss_, {}));
    if (tape_.with_gradient.empty()) tape_.note_tensors(*model(), false);
    tape_.with_gradient.insert(*index);
    tape_.add("grad:" + model()->tensors()[*index].name, gradient);

    return nullptr;
  }

  /// The file as it stands. The run may go on.
  Contents contents(const Contents* result) const {
    Contents file;
    const TracerLock lock(this);
    Tape tape = tape_;
    LOVELY_ENSURE(!tape.counts.empty(),
                  "lovely::Recorder::save: the model must have run, but no operator has combined a "
                  "tensor of it with an input");
    tape.end_pass(*model());
    for (size_t i = 0; result != nullptr && i < tape.guesses.size(); ++i)
      tape.tensors[tape.guesses[i].first].tensor = tape.guesses[i].second;
    for (size_t i = 0; result != nullptr && i < result->tensors.size(); ++i) {
      const NamedTensor& named = result->tensors[i];
      tape.add(named.name.empty() ? "returned:result" : "returned:result." + named.name,
               snapshot_of(named.tensor));
    }
    std::vector<int64_t> hashes = hashes_;
    tape.add(kHashesName, unobserved([&] {
               return at::from_blob(hashes.data(), {static_cast<int64_t>(hashes.size() / 2), 2},
                                    c10::kLong)
                   .clone();
             }));
    std::string masks;
    for (const auto& [counts, place] : tape.masks)
      masks += counts + '\t' + tape.tensors[place].name + '\n';
    file.tensors = std::move(tape.tensors);
    const auto lines = [](const std::vector<std::string>& all) {
      return join(all, "\n", [](const std::string& line) { return line; });
    };
    file.values = {{kWeightsKey, weights_},
                   {kOperatorsKey, lines(operators_)},
                   {kUnrecordedKey, lines(tape.unrecorded)},
                   {kMasksKey, masks}};
    return file;
  }

 private:
  class Event final : public OperatorEvent {
   public:
    Event(RecordingListener& listener, const InModel& place, AttentionStep step)
        : listener_(listener), place_(place), step_(std::move(step)) {}
    void finish(const RunningCall& running) override { listener_.finished(running, place_, step_); }

   private:
    RecordingListener& listener_;
    InModel place_;
    AttentionStep step_;
  };

  bool is_weight(const Operand& argument) const {
    return model()->find(argument.tensor) ||
           (argument.maker &&
            model()->place_of(*argument.maker).source == InModel::Source::Weights);
  }

  void start_pass(const RunningCall& running) {
    std::vector<at::Tensor> inputs;
    for (const Operand& argument : running.arguments) {
      if (!argument.is_read || is_weight(argument) || impl_of(argument.tensor).is_wrapped_number())
        continue;
      inputs.push_back(snapshot_of(argument.tensor));
      const TracerLock lock(this);
      attentions_.note(argument.tensor, {Lineage::Kind::Activation});
    }
    const TracerLock lock(this);
    tape_.end_pass(*model());
    tape_.has_output = false;
    tape_.last_layer = tape_.latest = at::Tensor();
    tape_.open_module = InModel::kNoModule;
    for (size_t i = 0; i < inputs.size(); ++i) tape_.add("input." + std::to_string(i), inputs[i]);
  }

  AttentionStep add_mask(const RunningCall& running) {
    c10::SmallVector<Measured, 4> arguments;
    c10::SmallVector<bool, 4> are_weights;
    for (const Operand& argument : running.arguments) {
      if (!argument.is_read) continue;
      arguments.emplace_back(argument.tensor);
      // Only a product asks, so the many simple operators are spared the search.
      are_weights.push_back(!running.role().is_simple && is_weight(argument));
    }
    AttentionStep step = [&] {
      const TracerLock lock(this);
      return attentions_.step_of(*running.call->op, arguments,
                                 [&](size_t i) { return are_weights[i]; });
    }();
    const std::optional<KeyCounts> counts = step.read(running);
    const TracerLock lock(this);
    if (counts || step.may_hide_one)
      tape_.masks.emplace_back(counts ? counts->text() : kKernelMark, tape_.tensors.size());
    return step;
  }

  void finished(const RunningCall& running, const InModel& place, const AttentionStep& step) {
    const std::optional<uint64_t> hash = hasher_.hash_of(running);
    bool writes = false;
    const auto outputs = outputs_of(running, writes);
    const bool is_activation = !running.threw && !running.is_still_writing &&
                               running.call->phase == Phase::Forward &&
                               place.source == InModel::Source::Activation && !outputs.empty() &&
                               (writes || running.results[0].is_new) && !running.role().allocates &&
                               running.call->op->name.find("_like") == std::string::npos &&
                               (outputs[0].is_floating_point() || outputs[0].is_complex());
    const at::Tensor copy = is_activation ? snapshot_of(outputs[0]) : at::Tensor();
    const c10::SmallVector<Measured, 2> results(outputs.begin(), outputs.end());
    const TracerLock lock(this);
    if (!running.threw) attentions_.note_results(step, running, writes, results);
    if (hash) {
      const auto [known, is_new] =
          numbers_.emplace(running.call->op->name, static_cast<int64_t>(operators_.size()));
      if (is_new) operators_.push_back(known->first);
      hashes_.insert(hashes_.end(), {known->second, static_cast<int64_t>(*hash)});
    }
    if (!is_activation || tape_.has_output) return;
    // A write to a part is not the whole of what the model computes.
    if (!writes || (copy.defined() && storage_of(outputs[0]) != nullptr &&
                    copy.nbytes() == storage_of(outputs[0])->nbytes()))
      tape_.latest = copy;
    if (!place.is_exact) {
      tape_.open_module = InModel::kNoModule;
      return;
    }
    tape_.last_layer = copy;
    // A bias may be added by a call of its own, which then gives the module's output.
    const auto is_from_opener = [&](const Operand& argument) {
      return argument.maker == tape_.opener;
    };
    if (tape_.open_module == place.module && copy.defined() && running.role().is_simple &&
        std::any_of(running.arguments.begin(), running.arguments.end(), is_from_opener)) {
      tape_.tensors.back().tensor = copy;
    } else {
      tape_.add(layer_name(model()->modules()[static_cast<size_t>(place.module)].path), copy);
    }
    tape_.open_module = copy.defined() ? place.module : InModel::kNoModule;
    tape_.opener = running.call;
  }

  /// Keeps a module apart from the model's own inputs and output.
  static std::string layer_name(const std::string& path) {
    if (path.empty()) return "(model)";
    return recorded_from(path, {}).role == Role::Layer && path != "__metadata__" ? path
                                                                                 : "model." + path;
  }

  FullPrecision full_precision_;
  const OperatorHasher hasher_;
  std::string weights_;
  // The rest needs a TracerLock.
  Tape tape_;
  AttentionFinder attentions_;
  at::Tensor loss_;
  /// The names of the operators, and the place of each among them.
  std::vector<std::string> operators_;
  std::unordered_map<std::string, int64_t> numbers_;
  /// The rows of kHashesName.
  std::vector<int64_t> hashes_;
};

LOVELY_END_DETAIL

namespace lovely {

struct detail::RecorderState {
  std::shared_ptr<RecordingListener> listener;
};

LOVELY_API Recorder::Recorder(const detail::Contents& model, int /*walked*/)
    : state_(std::make_shared<detail::RecorderState>()) {
  state_->listener = std::make_shared<detail::RecordingListener>(model);
  detail::start_listening("Recorder", state_->listener);
}

LOVELY_API Recorder::~Recorder() { detail::stop_listening(state_->listener.get()); }

LOVELY_API void Recorder::save_with(const std::filesystem::path& path,
                                    const detail::Contents* result) const {
  const detail::Contents given =
      result != nullptr ? detail::with_tokens_as_tensor(*result) : detail::Contents();
  LOVELY_ENSURE_VALUE(
      result == nullptr || (!given.tensors.empty() && given.unseen.empty()),
      "lovely::Recorder::save: the result must be tensors or a list of integers, but it ",
      given.unseen.empty() ? "has none" : given.unseen[0].reason);
  detail::save_contents(state_->listener->contents(result != nullptr ? &given : nullptr), path);
}

}  // namespace lovely
