// What a tracer remembers.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/calls/model.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/trace/clean_memory.hpp"
#include "lovely/detail/trace/drafts.hpp"
#include "lovely/detail/trace/history.hpp"
#include "lovely/detail/trace/provenance.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/options.hpp"
#include "lovely/types/trace.hpp"

namespace lovely::detail {

/// A finding inside a custom function that has not returned yet, and the bad tensors since.
struct Waiting {
  DraftFinding finding;
  std::vector<WeakTensor> outputs;
};

/// A backward node that is running.
struct BackwardFrame {
  CallRef node;
  bool is_exempt = false;
  /// It is the engine's event around the node of a custom function.
  bool is_custom = false;
  /// For such a node, which of its results autograd will use.
  std::vector<bool> is_wanted;
  /// Note [Suspects]
  /// Backward formulas often compute a NaN and then mask it. So a finding inside a node waits for
  /// the node's end, and stands only if one of the bad tensors has outlived it.
  std::unique_ptr<DraftFinding> suspect;
  std::vector<at::Tensor> bad_tensors;
};

/// Operators can nest, so it is used as a stack.
struct Scratch {
  std::vector<char> bytes;
  size_t used = 0;
};

/// What one tracer knows of one thread.
struct TraceThread {
  BackwardFrame* frame = nullptr;
  /// Its latest calls since that many resets.
  CallHistory history;
  uint64_t resets = 0;
  Scratch scratch;
};

struct TraceState {
  TraceOptions options;
  Options printing;
  /// The model that it was given, and its tensors. Null and empty without one.
  std::shared_ptr<Model> model;
  std::vector<NamedTensor> named;
  /// The one that made the tracer, as LibTorch numbers it.
  uint64_t home_thread = 0;
  /// Passes the events on while the tracer is alive.
  const Listener* listener = nullptr;
  std::atomic<bool> done{false};

  std::atomic<int64_t> unread_outputs{0};
  std::atomic<bool> saw_collective{false};
  /// It was reset after a finding or an unread output.
  std::atomic<bool> has_rested{false};
  std::atomic<uint64_t> resets{0};
  std::atomic<bool> is_waiting{false};
  Provenance provenance;
  CleanMemory clean;
  PerThread<TraceThread> threads;

  // The rest needs a TracerLock, which a healthy operator does not take.
  std::shared_ptr<const NanFinding> finding;
  std::string first_unread;
  std::optional<Waiting> waiting;
  /// The numbers of the latest calls that let a NaN pass, which the next one is not to blame for.
  std::deque<uint64_t> passed_nan_on;

  /// This thread's part.
  TraceThread& thread() const {
    TraceThread& own = threads.get();
    const uint64_t now = resets;
    if (own.resets != now) own.history = {};
    own.resets = now;
    return own;
  }
};

}  // namespace lovely::detail
