// The report of a MemoryTracer. Includes no LibTorch header.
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

/// Which lines hold the memory of tensors, and whether it grows. It holds no tensor.
struct MemoryReport {
  enum class Verdict {
    /// Fewer than five steps have ended, no tensor was seen, or there is a `doubt`.
    Unknown,
    Steady,
    /// The tensors grow, or a graph does.
    Growing,
    /// The process grows, though the tensors that are counted do not.
    ProcessGrowing,
  };

  /// Bytes by what they are for.
  struct Uses {
    /// With the model's buffers.
    int64_t parameters = 0;
    /// All that a backward pass has made.
    int64_t gradients = 0;
    int64_t optimizer_state = 0;
    int64_t saved_for_backward = 0;
    int64_t rest = 0;
  };

  /// The storages of one site on one device.
  struct Row {
    enum class Origin {
      /// An operator has made them at the site.
      Made,
      /// Parameters, gradients or optimizer state from before the tracer.
      Earlier,
      /// Other memory that no operator was seen to make. The site is that of its first use.
      Outside,
      /// The same for memory that LibTorch does not own, as with `from_blob`.
      Borrowed,
    };

    Site site;
    std::string device;
    Origin origin = Origin::Made;
    int64_t bytes = 0;
    /// Views of one storage count once.
    int64_t tensors = 0;
    /// That of the largest.
    std::vector<int64_t> shape = {};
    /// Bytes a step; 0 unless it keeps growing.
    double growth = 0;
    Uses uses = {};
  };

  struct Device {
    std::string name;
    int64_t live_bytes = 0;
    int64_t peak_bytes = 0;
    Uses live = {};
    Uses at_peak = {};
    /// The live bytes at the end of each of the `sampled_steps`.
    std::vector<int64_t> history = {};
  };

  /// A reason why more is alive than the program needs.
  struct Cause {
    enum class Kind { GraphExtended, GraphKept, SmallView, UnusedGraph };

    Kind kind = Kind::GraphExtended;
    /// What was seen, and one sentence on what to do.
    std::string message;
    std::string advice;
    Site site;
  };

  Verdict verdict = Verdict::Unknown;
  /// Why what `site` holds keeps the verdict from being Steady; else empty.
  std::string doubt;
  /// Bytes a step, of the tensors and of the rest of the process; 0 unless they keep growing.
  double growth = 0;
  double process_growth = 0;
  /// Nodes a step, of a graph that is extended in each.
  double graph_growth = 0;
  /// The line to change, if something grows.
  std::optional<Site> site;
  std::vector<Cause> causes;

  /// The sums over the devices.
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
  std::vector<Device> devices;
  /// What is alive now, and what was at the peak of each device. The largest come first.
  std::vector<Row> rows;
  std::vector<Row> peak_rows;
  /// What is alive and borrowed or from outside. It is in none of the sums.
  std::vector<Row> uncounted_rows;

  /// The steps that have ended, and up to 128 of them, evenly spaced, which the verdict rests on.
  int64_t steps = 0;
  std::vector<int64_t> sampled_steps;
  /// The parts of the model that could hide tensors.
  std::vector<Skipped> not_walked;
  /// How to print it.
  Options options;

  /// True when it is steady.
  explicit operator bool() const { return verdict == Verdict::Steady; }
};

/// The verdict and its causes, each device, and the largest rows now and at the peak.
[[nodiscard]] LOVELY_API std::string to_string(const MemoryReport& report);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const MemoryReport& report);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const MemoryReport& report);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::MemoryReport)

#if LOVELY_DEFINITIONS
#include "lovely/detail/memory/json-inl.hpp"
#include "lovely/detail/memory/text-inl.hpp"
#endif
