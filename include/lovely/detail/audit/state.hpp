// What an Audit remembers. It is plain data, with no tensor.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/audit/forward_graph.hpp"
#include "lovely/detail/audit/graph_results.hpp"
#include "lovely/detail/audit/parameters.hpp"
#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/types/audit.hpp"

namespace lovely::detail {

/// A leaf that requires a gradient, and is in neither a model nor an optimizer.
struct StrayLeaf {
  CallRef use;

  /// A layer has taken it as its weight, or a pass as its input.
  bool is_weight = false;
  bool is_input = false;
  bool is_written = false;
  /// The number of steps before its first gradient.
  std::optional<int64_t> first_step = std::nullopt;
};

/// Of a tensor with a graph, the rounds of steps in which it was made, and the oldest part of that
/// graph.
struct GraphAge {
  int64_t own = 0;
  int64_t oldest = 0;
};

/// One of the models that were given: its own mode first, and then those of its modules.
using Modes = std::vector<std::function<bool()>>;

struct AuditState {
  AuditState(AuditOptions given, const Contents& models, const Contents& optimizers)
      : options(std::move(given)),
        model(std::make_shared<Model>(models)),
        parameters(*model, optimizers) {
    std::vector<std::string> roots;
    for (const NamedModule& module : models.modules) {
      if (roots.empty() || !is_under(module.path, roots.back())) {
        roots.push_back(module.path);
        modes.emplace_back();
      }
      modes.back().push_back(module.is_training);
    }
    for (const Model::Tensor& tensor : model->tensors()) {
      const auto has_it = [&](const std::string& root) { return is_under(tensor.name, root); };
      model_of.push_back(
          static_cast<size_t>(std::find_if(roots.begin(), roots.end(), has_it) - roots.begin()));
    }
    not_walked = models.unseen;
  }

  static bool is_under(const std::string& path, const std::string& root) {
    return root.empty() || path == root || path.rfind(root + '.', 0) == 0;
  }

  const AuditOptions options;
  const std::shared_ptr<Model> model;
  std::vector<Modes> modes;
  /// For each tensor of `model`, its place in `modes`.
  std::vector<size_t> model_of;
  std::vector<Skipped> not_walked;
  Options printing;
  const Listener* listener = nullptr;

  /// It has seen enough steps, and only waits for an evaluation.
  std::atomic<bool> is_resting{false};
  /// While it rests: it has met a dropout without gradients, and follows where the result goes.
  std::atomic<bool> is_following{false};
  /// While it rests: the backward passes until it has seen the model's mode after a validation.
  std::atomic<int> mode_checks{0};
  StorageMap<StrayLeaf> strays;
  StorageMap<GraphAge> ages;

  // The rest needs a TracerLock.
  AuditedParameters parameters;
  ForwardGraph graph;
  AuditNotes notes;
  /// The stacks of the dropouts and norms whose results have gone into training, or were reported.
  std::unordered_set<size_t> known_habits;
  /// The latest forward call, the latest that built a graph, and the one that began the last
  /// backward pass.
  CallRef latest;
  CallRef latest_with_graph;
  CallRef backward;
  int backward_pass = -1;
  int64_t backward_passes = 0;
  /// The passes that have built a graph: in all, and up to the last backward pass.
  int64_t passes_with_graph = 0;
  int64_t passes_at_backward = 0;
  bool has_backward_since_step = false;
  bool has_double_backward = false;
  GraphResults results;
};

}  // namespace lovely::detail
