// A place in the program's own code. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"

namespace lovely {

/// Where an operator was called. For a backward pass, that is the place of the forward call. What
/// is not known is "" or 0.
struct Site {
  /// A module's path in the model, such as "blocks.13.fc", or the name of a RECORD_USER_SCOPE.
  std::string module = {};
  std::string file = {};
  int line = 0;
  std::string function = {};
  /// The call is only known to have come after `module`, and not to be a part of it.
  bool is_after = false;
  /// If `module` names a scope: the module of the model that ran last inside it.
  std::string last_module = {};
  /// The program or shared library that has the code, and the address within it.
  std::string binary = {};
  uint64_t offset = 0;
  /// If the code has no line, how to get one or why there is none.
  std::string why_no_line = {};
  /// The program's frames above this one, innermost first.
  std::vector<Site> callers = {};
};

/// As in "after blocks.13.fc at net.cpp:42". The callers are left out.
[[nodiscard]] LOVELY_API std::string to_string(const Site& site);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const Site& site);

/// Writes the text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Site& site);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Site)

#if LOVELY_DEFINITIONS
#include "lovely/detail/sites/text-inl.hpp"
#endif
