// What a tracer remembers. Included by trace.hpp, after its types.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lovely::detail {

/// What an operator does with its arguments.
struct OperatorRole {
  struct Parameter {
    std::string name;
    bool is_read;
    bool is_written;
  };
  std::vector<Parameter> parameters;
  /// Its result is uninitialised memory.
  bool allocates = false;
  /// It passes values on without computing, so a NaN that it meets may be uninitialised memory.
  bool only_moves = false;
};

/// The forward operator that made a backward node.
struct NodeOrigin {
  std::string op;
  bool exempt = false;
};

struct TraceState {
  TraceOptions options;
  Options printing;
  at::CallbackHandle handle = 0;
  std::atomic<bool> done{false};

  /// Guards all below.
  std::mutex mutex;
  std::optional<NanFinding> finding;
  std::deque<TracedCall> history;
  /// By name and overload.
  std::map<std::pair<std::string, std::string>, OperatorRole> roles;
  /// By thread, then by sequence number.
  std::map<uint64_t, std::map<uint64_t, NodeOrigin>> origins;
  /// For each live storage that holds an Inf, the call that made it.
  std::map<c10::weak_intrusive_ptr<c10::StorageImpl>, std::shared_ptr<const TracedCall>>
      inf_sources;
};

/// A backward node that is running.
struct BackwardFrame {
  std::string node;
  NodeOrigin origin;
  /// Note [Suspects]
  /// Backward formulas often compute a NaN and then mask it. So a finding inside a node waits for
  /// the node's end, and stands only if one of the bad tensors has outlived it.
  std::optional<NanFinding> suspect;
  std::vector<at::Tensor> bad_tensors;
};

struct TraceThread {
  int exempt_scopes = 0;
  /// Operators call operators. Only the outermost is judged, so its scratch values raise no alarm.
  int depth = 0;
  BackwardFrame* frame = nullptr;
};

LOVELY_SHARED TraceThread& trace_thread() {
  thread_local TraceThread state;
  return state;
}

/// LibTorch's callbacks are plain functions, so they find the tracer here.
struct LiveTracer {
  std::mutex mutex;
  std::shared_ptr<TraceState> state;
};

LOVELY_SHARED LiveTracer& live_tracer() {
  static auto* const instance = new LiveTracer();  // Never destroyed: a tracer may be static.
  return *instance;
}

}  // namespace lovely::detail
