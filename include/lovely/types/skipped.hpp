// What a report did not look at. Includes no LibTorch header.
#pragma once

#include <string>

#include "lovely/version.hpp"

namespace lovely {

/// A part of a value that a result leaves out.
struct Skipped {
  /// Its dotted path; "" for the value itself.
  std::string name;
  std::string reason;
};

}  // namespace lovely
