// What a LayerTracer remembers. It holds none of the program's tensors.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/calls/model.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/types/layers.hpp"

namespace lovely::detail {

/// What is known of one tensor.
struct LayerReading {
  Summary summary;
  std::vector<bool> silent_units = {};
  /// An OnDevice, while the summary still lacks its statistics.
  std::shared_ptr<const void> on_device = nullptr;
};

struct LayerOutput {
  size_t position;
  /// Its `memory_of`.
  const void* memory;
  LayerReading value;
  /// The node that receives its gradient, and which input of that node it is.
  std::optional<NodeNumber> node = std::nullopt;
  size_t slot = 0;
  std::optional<LayerReading> grad = std::nullopt;
};

/// One operator of a forward pass.
struct LayerCall {
  CallRef call;
  InModel place;
  std::vector<LayerOutput> outputs;
  /// The numbers of the calls that made its arguments.
  std::vector<uint64_t> makers;
  /// Those that it took, among the model's tensors.
  std::vector<uint32_t> parameters;
  /// If it builds a graph: its arguments and results by name, any of which autograd may have saved.
  std::vector<std::pair<std::string, WeakMemory>> tensors;
  double seconds = 0;
  /// It only gives another view of an argument.
  bool is_view = false;
  /// A backward pass has run between the start of its pass and this call.
  bool follows_backward = false;
  /// The first backward pass that has freed what it saved.
  std::optional<int> used_up_in;
};

/// Autograd does not see inside a custom function, nor inside a graph that TorchScript has
/// optimised.
inline bool may_hide_gradient(const Call& call) {
  return call.function || (call.script && !call.script->is_eager && !call.builds_graph);
}

/// A failure whose sites are not resolved yet.
struct DraftFailure {
  LayerReport::Failure failure;
  CallRef call;
  /// One for each change.
  std::vector<CallRef> writers = {};
};

/// The latest passes. Hold a TracerLock.
class Passes {
 public:
  using Calls = std::deque<std::shared_ptr<LayerCall>>;

  struct Pass {
    uint32_t number;
    uint64_t thread;
    Calls calls = {};
    int64_t omitted = 0;
    /// The module that ran last, and the modules with parameters that have run.
    int32_t last_module = InModel::kNoModule;
    std::unordered_set<int32_t> modules = {};
    bool has_graph = false;
    /// A backward pass has run since it started.
    bool has_ended = false;
    /// The pass that was the latest when a gradient last came here.
    uint32_t gradient_pass = 0;
  };

  explicit Passes(const Model& model) : model_(model) {
    const auto has_parameters = [](const Model::Module& module) { return module.has_parameters; };
    module_count_ = static_cast<size_t>(
        std::count_if(model.modules().begin(), model.modules().end(), has_parameters));
  }

  void add(std::shared_ptr<LayerCall> call) {
    // What is no activation belongs to a pass only once an activation follows it.
    if (call->place.source != InModel::Source::Activation) {
      index(call);
      loose_.push_back(std::move(call));
      if (loose_.size() > kMostLoose) drop_first(loose_, omitted_loose_);
      return;
    }
    auto pass = std::find_if(passes_.rbegin(), passes_.rend(),
                             [&](const Pass& each) { return each.number == call->place.pass; });
    if (pass == passes_.rend()) {
      // The tail of a pass that was forgotten starts no other.
      if (!call->place.starts_pass) return;
      drop_needless_passes();
      passes_.push_back({call->place.pass, call->call->thread});
      pass = passes_.rbegin();
    }
    call->follows_backward = pass->has_ended;
    take_loose_calls(*pass, *call, call->place.starts_pass || pass->has_ended);
    append(*pass, std::move(call));
    while (by_number_.size() > kMostCalls + loose_.size()) {
      if (passes_.front().calls.empty()) passes_.pop_front();
      drop_first(passes_.front().calls, passes_.front().omitted);
    }
  }

  /// Null if it is forgotten.
  LayerCall* find(const Call* call) const {
    const auto found = call != nullptr ? by_number_.find(call->number) : by_number_.end();
    return found == by_number_.end() ? nullptr : found->second;
  }

  /// A custom function, or an optimised TorchScript graph, has one node for all its calls. `call`
  /// has made one of its results.
  void add_to_node(NodeNumber node, const LayerCall& call) {
    if (in_nodes_.size() > 2 * by_number_.size()) {
      for (auto each = in_nodes_.begin(); each != in_nodes_.end();)
        each = by_number_.count(each->second) > 0 ? std::next(each) : in_nodes_.erase(each);
    }
    in_nodes_.emplace(std::pair(node.thread, node.sequence), call.call->number);
  }

  /// The calls whose results get their gradients from that node. `forward` is its maker, or null.
  std::vector<LayerCall*> before_node(NodeNumber node, const Call* forward) const {
    if (LayerCall* call = find(forward)) return {call};
    std::vector<LayerCall*> calls;
    const auto [first, end] = in_nodes_.equal_range({node.thread, node.sequence});
    for (auto each = first; each != end; ++each) {
      if (const auto found = by_number_.find(each->second); found != by_number_.end())
        calls.push_back(found->second);
    }
    return calls;
  }

  /// The calls inside the custom function that has this node, in their order.
  std::vector<LayerCall*> inside_function(NodeNumber node) const {
    std::vector<LayerCall*> calls;
    for (const auto& [number, call] : by_number_) {
      if (call->call->thread == node.thread && call->call->function == node.sequence)
        calls.push_back(call);
    }
    std::sort(calls.begin(), calls.end(), [](const LayerCall* a, const LayerCall* b) {
      return a->call->number < b->call->number;
    });
    return calls;
  }

  /// A backward pass has come to that call.
  void note_backward(const LayerCall& call) {
    if (passes_.empty() ||
        (call.place.pass == noted_.first && passes_.back().number == noted_.second))
      return;
    noted_ = {call.place.pass, passes_.back().number};
    if (!passes_.back().has_ended) {
      for (Pass& pass : passes_) pass.has_ended = true;
    }
    for (auto pass = passes_.rbegin(); pass != passes_.rend() && pass->number >= call.place.pass;
         ++pass) {
      if (pass->number == call.place.pass) pass->gradient_pass = passes_.back().number;
    }
  }

  /// The latest pass, after the earlier ones that belong with it. Without any, the loose calls.
  ///
  /// A model that calls its first module again, as a recurrent or a siamese one does, looks like
  /// several passes. Those then lack its last module and lead to it, or get their gradients
  /// together.
  std::vector<Pass> latest() const {
    if (passes_.empty()) return {{0, 0, loose_, omitted_loose_}};
    const Pass& last = passes_.back();
    std::vector<Pass> found{last};
    std::unordered_set<uint64_t> leading;
    add_leading_calls(last, leading);
    bool is_joined = true;
    for (auto pass = std::next(passes_.rbegin()); pass != passes_.rend(); ++pass) {
      if (pass->thread != last.thread) continue;
      const auto leads = [&](const auto& call) { return leading.count(call->call->number) > 0; };
      is_joined = is_joined && (!pass->has_ended || pass->gradient_pass == last.number) &&
                  pass->modules.count(last.last_module) == 0 &&
                  std::any_of(pass->calls.begin(), pass->calls.end(), leads);
      if (is_joined) add_leading_calls(*pass, leading);
      if (is_joined || pass->gradient_pass == last.number) found.push_back(*pass);
    }
    std::reverse(found.begin(), found.end());
    return found;
  }

  void clear() {
    passes_.clear();
    loose_.clear();
    by_number_.clear();
    in_nodes_.clear();
    omitted_loose_ = 0;
  }

 private:
  static constexpr size_t kMostCalls = 20'000;
  static constexpr size_t kMostLoose = 1'000;

  /// Adds the numbers of the calls that lead to a module of the pass, or to one of `leading`.
  static void add_leading_calls(const Pass& pass, std::unordered_set<uint64_t>& leading) {
    for (auto call = pass.calls.rbegin(); call != pass.calls.rend(); ++call) {
      if ((*call)->place.is_exact || leading.count((*call)->call->number) > 0)
        leading.insert((*call)->makers.begin(), (*call)->makers.end());
    }
  }

  void index(const std::shared_ptr<LayerCall>& call) {
    by_number_[call->call->number] = call.get();
  }

  void drop_first(Calls& calls, int64_t& omitted) {
    if (calls.empty()) return;
    by_number_.erase(calls.front()->call->number);
    calls.pop_front();
    ++omitted;
  }

  void append(Pass& pass, std::shared_ptr<LayerCall> call) {
    const InModel& place = call->place;
    pass.has_graph |= call->call->builds_graph;
    if (place.is_exact && model_.modules()[static_cast<size_t>(place.module)].has_parameters) {
      pass.modules.insert(place.module);
      if (place.source == InModel::Source::Activation) pass.last_module = place.module;
    }
    index(call);
    pass.calls.push_back(std::move(call));
  }

  /// Between two passes, the program also loads data and computes metrics. So there, only the calls
  /// that lead to `next` are taken, and those that a backward pass may come to.
  void take_loose_calls(Pass& pass, const LayerCall& next, bool only_those_that_lead) {
    if (loose_.empty()) return;
    std::unordered_set<uint64_t> leading(next.makers.begin(), next.makers.end());
    for (auto call = loose_.rbegin(); only_those_that_lead && call != loose_.rend(); ++call) {
      if (leading.count((*call)->call->number) > 0)
        leading.insert((*call)->makers.begin(), (*call)->makers.end());
    }
    for (std::shared_ptr<LayerCall>& call : std::exchange(loose_, {})) {
      if (call->call->thread != next.call->thread) {
        loose_.push_back(std::move(call));
      } else if (!only_those_that_lead || !call->tensors.empty() ||
                 leading.count(call->call->number) > 0) {
        call->place.pass = pass.number;
        append(pass, std::move(call));
      } else {
        by_number_.erase(call->call->number);
      }
    }
  }

  /// An earlier pass is kept while it may be a part of the next: until every module has run, or
  /// while it has a graph that no backward pass has ended. A GAN runs through an ended one again,
  /// so the latest two of those stay too. Of whole passes that only record a graph, a few are
  /// enough.
  void drop_needless_passes() {
    constexpr int kMostEnded = 2;
    constexpr int kMostWhole = 16;
    int ended = 0;
    int whole = 0;
    const auto is_whole = [&](const Pass& pass) { return pass.modules.size() >= module_count_; };
    // Nothing becomes needless through an incomplete pass, and looking each time would be
    // quadratic.
    if (passes_.empty() || (!passes_.back().has_ended && !is_whole(passes_.back()))) return;
    for (auto pass = passes_.end(); pass != passes_.begin();) {
      --pass;
      whole += !pass->has_ended && is_whole(*pass) ? 1 : 0;
      const bool is_kept =
          pass->has_ended ? ++ended <= kMostEnded : pass->has_graph && whole <= kMostWhole;
      if (is_kept) continue;
      for (const auto& call : pass->calls) by_number_.erase(call->call->number);
      pass = passes_.erase(pass);
    }
  }

  const Model& model_;
  size_t module_count_ = 0;
  std::deque<Pass> passes_;
  /// The latest calls that belong to no pass yet.
  Calls loose_;
  int64_t omitted_loose_ = 0;
  std::unordered_map<uint64_t, LayerCall*> by_number_;
  /// The numbers of the calls that `add_to_node` was given, by their nodes.
  std::multimap<std::pair<uint64_t, uint64_t>, uint64_t> in_nodes_;
  /// What `note_backward` has done last.
  std::pair<uint32_t, uint32_t> noted_{0, 0};
};

struct LayerState {
  LayerState(LayerOptions given, const Contents& contents)
      : options(given),
        model(std::make_shared<Model>(contents)),
        not_walked(contents.unseen),
        passes(*model) {}

  const LayerOptions options;
  const std::shared_ptr<Model> model;
  const std::vector<Skipped> not_walked;
  Options printing;
  const uint64_t home_thread = next_node_number().thread;
  const Listener* listener = nullptr;
  /// The latest writes in place to each storage.
  StorageMap<std::vector<CallRef>> writes;

  /// A Watch wants histograms.
  std::atomic<bool> is_watched{false};

  // The rest needs a TracerLock.
  Passes passes;
  std::optional<DraftFailure> failure;
  /// That of the Watch.
  std::optional<int64_t> unit_dim;

  void forget() {
    passes.clear();
    failure.reset();
    model->end_pass();
  }
};

}  // namespace lovely::detail
