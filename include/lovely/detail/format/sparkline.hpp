// A histogram as one row of glyphs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// The height from 0 to `levels`. It is rounded up, so that a lone value shows.
inline size_t bar_height(int64_t count, int64_t largest, int levels) {
  if (count <= 0) return 0;
  return static_cast<size_t>((Wide{count} * levels + largest - 1) / largest);
}

/// A cell filled to 0 to 8 eighths.
inline const char* bar_glyph(size_t eighths, bool ascii) {
  constexpr std::array<const char*, 9> kBlocks{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::array<const char*, 9> kAscii{" ", ".", ":", "-", "=", "+", "*", "#", "@"};
  return (ascii ? kAscii : kBlocks)[eighths];
}

inline std::string sparkline(const Histogram& bins, bool ascii) {
  const int64_t largest = *std::max_element(bins.begin(), bins.end());
  std::string glyphs;
  for (const int64_t count : bins) glyphs += bar_glyph(bar_height(count, largest, 8), ascii);
  return glyphs;
}

LOVELY_END_DETAIL
