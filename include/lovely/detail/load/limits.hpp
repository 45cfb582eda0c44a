// What `load` refuses, and how. docs/files.md states the same limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr size_t kDeepestNesting = 256;
inline constexpr size_t kMostDimensions = 128;
/// Of the steps of a pickle, and of the values in a JSON header.
inline constexpr size_t kMostItems = size_t{1} << 24U;
inline constexpr size_t kLongestName = size_t{1} << 16U;
/// Of a tensor that is expanded or overlaps itself.
inline constexpr uint64_t kMostRepeatedElements = uint64_t{1} << 32U;
inline constexpr uint64_t kMostInflated = uint64_t{32} << 30U;

/// `load` adds the path.
[[noreturn]] inline void refuse(const std::string& cause) { throw std::runtime_error(cause); }

/// Text from a file, fit for a message.
inline std::string quoted_text(std::string_view text) {
  constexpr size_t kLongest = 100;
  return '"' + printable(text.substr(0, kLongest), false) +
         (text.size() > kLongest ? "...\"" : "\"");
}

inline bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

/// Work that a small file could ask for again and again.
class Allowance {
 public:
  Allowance(uint64_t amount, const char* cause) : left_(amount), cause_(cause) {}

  void spend(uint64_t amount) {
    if (amount > left_) refuse(cause_);
    left_ -= amount;
  }

 private:
  uint64_t left_;
  const char* cause_;
};

LOVELY_END_DETAIL
