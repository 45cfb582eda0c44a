// Turns any failure to read a tensor into words.
#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <string>
#include <string_view>

#include "lovely/detail/python.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// The first sentence or line of an error's message.
inline std::string cause_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = torch_error != nullptr ? torch_error->msg().c_str() : error.what();
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  text = text.substr(0, std::min({text.find('\n'), text.find(". "), size_t{200}}));
  return text.empty() ? "unknown error" : std::string(text);
}

inline void mark_unreadable(Summary& summary, std::string reason) {
  summary.state = Summary::State::Unreadable;
  summary.reason = std::move(reason);
  summary.stats.reset();
  summary.values.clear();
}

/// A failure to read. `attempt` turns it into words, and the helpers pass it on.
[[noreturn]] inline void cannot_read(const std::string& reason) { C10_THROW_ERROR(Error, reason); }

/// For helpers that need the values: an error unless the tensor is Readable or Empty.
inline void require_values(const char* function, const Summary& facts) {
  using State = Summary::State;
  TORCH_CHECK_VALUE(facts.state == State::Readable || facts.state == State::Empty,
                    "lovely::", function, ": the tensor must have values to read, but it is ",
                    facts.state == State::Undefined ? "undefined"
                    : facts.state == State::Meta    ? "on the meta device"
                    : facts.state == State::Opaque  ? "of the opaque dtype " + facts.dtype
                                                    : "unreadable: " + facts.reason);
}

/// Runs `step`. If it throws, the summary keeps the facts found so far and says why it failed.
template <class Step>
bool attempt(Summary& summary, Step step) {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    mark_unreadable(summary, cause_of(error));
    clear_python_error(error);
    return false;
  }
}

LOVELY_END_DETAIL
