// Checks options, and keeps the defaults of the process and of each thread.
#pragma once

#include <c10/util/Exception.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/options.hpp"

namespace lovely::detail {

/// Hold a ProcessLock. The options are replaced as a whole, so that a reader can copy them, and
/// with them the program's formatter, after it has let go of the lock.
LOVELY_SHARED std::shared_ptr<const Options>& process_options() {
  static std::atomic<std::shared_ptr<const Options>*> slot{nullptr};
  return made_once(slot);
}

/// The options of this thread's innermost OptionsGuard, or null.
LOVELY_SHARED const Options*& scoped_options() {
  thread_local const Options* innermost = nullptr;
  return innermost;
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

inline void check_options(const char* function, const PrintOptions& options) {
  check_between(function, "PrintOptions::precision", options.precision, 0, 100);
  check_at_least(function, "PrintOptions::threshold", options.threshold, 0);
  check_at_least(function, "PrintOptions::edgeitems", options.edgeitems, 0);
  check_at_least(function, "PrintOptions::linewidth", options.linewidth, 1);
}

inline void check_options(const char* function, const Options& options) {
  check_between(function, "precision", options.precision, 0, 100);
  LOVELY_ENSURE_VALUE(options.threshold_min <= options.threshold_max, "lovely::", function,
                      ": threshold_min must not exceed threshold_max, but got ",
                      options.threshold_min, " and ", options.threshold_max);
  check_at_least(function, "show_mem_above", options.show_mem_above, 0);
  check_between(function, "depth", options.depth, 0, 64);
  check_at_least(function, "deeper_width", options.deeper_width, 0);
  check_between(function, "indent", options.indent, 0, 100);
  check_options(function, options.print);
}

/// Checks the options of a report. Its summaries need their statistics, so `plain` is ignored.
inline Options report_options(const char* function, Options options) {
  check_options(function, options);
  options.plain = false;
  return options;
}

LOVELY_END_DETAIL
