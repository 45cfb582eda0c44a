// What a tracer remembers.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/trace/clean_memory.hpp"
#include "lovely/detail/trace/provenance.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/options.hpp"
#include "lovely/types/trace.hpp"

namespace lovely::detail {

/// The forward operator that made a backward node.
struct NodeOrigin {
  std::string op;
  bool exempt = false;
  /// The operator let a NaN pass, which the next one is then not to blame for.
  bool passed_nan_on = false;
};

/// A finding inside a custom function that has not returned yet, and the bad tensors since.
struct Waiting {
  NanFinding finding;
  std::vector<WeakTensor> outputs;
};

struct TraceState {
  TraceOptions options;
  Options printing;
  /// The tensors of the model that it was given.
  std::vector<NamedTensor> named;
  /// The one that made the tracer, as LibTorch numbers it.
  uint64_t home_thread = 0;
  /// Passes the events on while the tracer is alive.
  std::weak_ptr<Listener> listener;
  std::atomic<bool> done{false};

  std::atomic<int64_t> unread_outputs{0};
  std::atomic<bool> saw_collective{false};
  /// It was reset after a finding or an unread output.
  std::atomic<bool> has_rested{false};

  // The rest needs a ProcessLock.
  std::shared_ptr<const NanFinding> finding;
  std::deque<TracedCall> history;
  /// By thread, then by sequence number.
  std::map<uint64_t, std::map<uint64_t, NodeOrigin>> origins;
  Provenance provenance;
  std::string first_unread;
  CleanMemory clean;
  std::optional<Waiting> waiting;
};

/// A backward node that is running.
struct BackwardFrame {
  std::string node;
  NodeOrigin origin;
  /// It is the engine's event around the node of a custom function.
  bool is_custom = false;
  /// For such a node, which of its results autograd will use.
  std::vector<bool> is_wanted;
  /// Note [Suspects]
  /// Backward formulas often compute a NaN and then mask it. So a finding inside a node waits for
  /// the node's end, and stands only if one of the bad tensors has outlived it.
  std::optional<NanFinding> suspect;
  std::vector<at::Tensor> bad_tensors;
};

struct TraceThread {
  int exempt_scopes = 0;
  BackwardFrame* frame = nullptr;
  /// The next number for a node, after the last operator. It moves between two operators only when
  /// a custom function starts.
  uint64_t sequence = 0;
  /// That number while the latest custom function ran.
  uint64_t function_sequence = UINT64_MAX;
};

LOVELY_SHARED TraceThread& trace_thread() {
  thread_local TraceThread state;
  return state;
}

/// Exemptions and backward frames belong to a thread and not to a tracer, so there can be only one.
LOVELY_SHARED std::atomic<bool>& is_tracer_alive() {
  static std::atomic<bool> alive{false};
  return alive;
}

}  // namespace lovely::detail
