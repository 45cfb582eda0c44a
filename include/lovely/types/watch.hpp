// What a Watch reports. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"

namespace lovely {

/// Something that went wrong in a run. There is one for each cause, at the step and the tensor
/// where it began.
struct WatchEvent {
  /// docs/watching.md has the rule of each.
  enum class Kind {
    NotFinite,
    Explosion,
    Vanishing,
    DeadUnits,
    NoGradient,
    Unchanged,
    Rising,
    Stalled,
    GraphGrows
  };

  std::string name;
  /// Where it began. All but the first two kinds are known only some steps later.
  int64_t step = 0;
  Kind kind = Kind::NotFinite;
  /// It is about the tensor's gradient.
  bool is_gradient = false;
  /// Such as "154 of 192 units are dead".
  std::string message = {};
  /// The other tensors that it has reached.
  std::vector<std::string> others = {};
  /// How often a NaN or an Inf has come again, after the values were finite.
  int64_t repeats = 0;
};

/// One line, with the step, the name and the message.
[[nodiscard]] LOVELY_API std::string to_string(const WatchEvent& event);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const WatchEvent& event);

/// Writes the text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const WatchEvent& event);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::WatchEvent)

#if LOVELY_DEFINITIONS
#include "lovely/detail/watch/event-inl.hpp"
#endif
