// Findings before they are published. Most never are, so their sites are not resolved yet.
#pragma once

#include <memory>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/types/trace.hpp"

namespace lovely::detail {

struct DraftCall : TracedCall {
  /// Null if the place is not known.
  CallRef source = {};
};

/// Its own `call`, `before` and sources of an Inf have no sites, or are empty.
struct DraftFinding : NanFinding {
  CallRef source = {};
  std::vector<DraftCall> history = {};
  /// The likeliest first.
  std::vector<std::shared_ptr<const DraftCall>> inf_makers = {};
};

}  // namespace lovely::detail
