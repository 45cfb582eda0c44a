// A failure to read a tensor, and its words.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <exception>
#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Gives up on a tensor. A summary then shows `reason`, and a helper passes it on as an error.
[[noreturn]] inline void cannot_read(const std::string& reason) { C10_THROW_ERROR(Error, reason); }

/// The first sentence or line of an error's message.
inline std::string cause_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = torch_error != nullptr ? torch_error->msg().c_str() : error.what();
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  text = text.substr(0, std::min({text.find('\n'), text.find(". "), size_t{200}}));
  return text.empty() ? "unknown error" : std::string(text);
}

LOVELY_END_DETAIL
