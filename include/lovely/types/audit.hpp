// The settings and the report of an Audit. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/types/site.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// One mistake in a training loop.
struct AuditFinding {
  /// docs/not-learning.md has the rule and the site of each.
  enum class Kind {
    Unregistered,
    NotInOptimizer,
    NotInModel,
    GradientsCarryOver,
    StepWithoutBackward,
    BackwardWithoutStep,
    NoGradient,
    TrainsInEvalMode,
    EvaluatesInTrainingMode,
    LossBroadcasts,
    WrongLossInput,
    GraphKept,
  };

  Kind kind = Kind::Unregistered;
  /// What was seen, and one sentence on what to do.
  std::string message;
  std::string advice;
  Site site;
  /// The parameters that it is about, if any.
  std::vector<std::string> names = {};
  /// Where the tensor that it is about was made, if that is elsewhere.
  std::optional<Site> source = std::nullopt;
};

/// Settings of an Audit.
struct AuditOptions {
  /// It rests once each optimizer has made this many steps, from 2. Unset: never.
  std::optional<int64_t> steps = 5;
  /// The findings of these kinds are left out.
  std::vector<AuditFinding::Kind> excused_kinds = {};
  /// So are those in or under these modules, parameters and RECORD_USER_SCOPEs.
  std::vector<std::string> excused_scopes = {};
};

/// What an Audit has found. It holds no tensor.
struct AuditReport {
  /// In the order of their kinds.
  std::vector<AuditFinding> findings;
  /// The checks that could not be made, and why.
  std::vector<Skipped> unchecked;
  /// How many steps of optimizers were audited, and how many findings were excused.
  int64_t steps = 0;
  int64_t excused = 0;
  /// How to print it.
  Options options;

  /// True when every check was made, and none found anything.
  explicit operator bool() const { return findings.empty() && unchecked.empty(); }
};

/// What was seen and where, and on a line of its own what to do.
[[nodiscard]] LOVELY_API std::string to_string(const AuditFinding& finding);

/// The verdict, each finding, and what was not checked.
[[nodiscard]] LOVELY_API std::string to_string(const AuditReport& report);

/// One strict JSON object, keyed by the names of the fields and "is_clean".
[[nodiscard]] LOVELY_API std::string to_json(const AuditReport& report);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const AuditReport& report);

/// Writes the text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const AuditFinding& finding);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::AuditFinding)
LOVELY_FORMAT_AS_STRING(lovely::AuditReport)

#if LOVELY_DEFINITIONS
#include "lovely/detail/audit/json-inl.hpp"
#include "lovely/detail/audit/text-inl.hpp"
#endif
