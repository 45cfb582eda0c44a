// What `load` refuses, and so `save` does not write. docs/files.md states the same limits. Includes
// no LibTorch header.
#pragma once

#include <algorithm>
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
inline constexpr size_t kLongestSafetensorsHeader = 100'000'000;
inline constexpr size_t kLongestName = size_t{1} << 16U;
/// Of a tensor that is expanded or overlaps itself.
inline constexpr uint64_t kMostRepeatedElements = uint64_t{1} << 32U;
inline constexpr uint64_t kMostInflated = uint64_t{32} << 30U;

/// `load` adds the path.
[[noreturn]] inline void refuse(const std::string& cause) { throw std::runtime_error(cause); }

/// No fewer than the values that parsing this JSON would make.
inline size_t json_items_in(std::string_view text) {
  const auto opens_a_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  return static_cast<size_t>(std::count_if(text.begin(), text.end(), opens_a_value));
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
