// The colours of the built-in formatter.
#pragma once

#include <string>

#include "lovely/version.hpp"

namespace lovely {

/// The escape sequence that opens each kind of text. An empty one leaves that text bare.
struct Theme {
  /// State words, `None` and `(non-leaf)`.
  std::string muted = "\x1b[38;2;127;127;127m";
  /// `+Inf!`, `-Inf!` and `NaN!`.
  std::string alert = "\x1b[31m";
  /// The gradient's braces and contents.
  std::string gradient = "\x1b[34m";
  /// Closes each of the others.
  std::string reset = "\x1b[0m";

  /// A theme without any colour.
  [[nodiscard]] static Theme blank() { return {"", "", "", ""}; }
};

}  // namespace lovely
