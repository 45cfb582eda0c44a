// The latest calls of one thread, which a finding shows.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/trace/drafts.hpp"

namespace lovely::detail {

/// A healthy output. It gets its statistics only if a finding comes while it is alive and
/// unchanged.
struct PastOutput {
  /// Without its tensor.
  Operand operand;
  bool is_argument;
  WeakTensor tensor;
  std::optional<uint32_t> version;
  c10::ScalarType dtype;
  c10::SmallVector<int64_t, 5> shape;
};

struct PastCall {
  CallRef source;
  c10::SmallVector<PastOutput, 1> outputs;
  /// In place of those, if it has had the full judgement.
  std::unique_ptr<DraftCall> judged;
};

/// A ring, so that a healthy call allocates nothing.
class CallHistory {
 public:
  /// The place of a new call, which pushes the oldest out. `length` is at least 1.
  PastCall& add(const CallRef& call, size_t length) {
    next_ = next_ < length ? next_ : 0;
    if (next_ == calls_.size()) calls_.emplace_back();
    PastCall& past = calls_[next_++];
    past.source = call;
    past.outputs.clear();
    past.judged.reset();
    return past;
  }

  /// Oldest first.
  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t i = 0; i < calls_.size(); ++i) visit(calls_[(next_ + i) % calls_.size()]);
  }

 private:
  std::vector<PastCall> calls_;
  size_t next_ = 0;
};

}  // namespace lovely::detail
