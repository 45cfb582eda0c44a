// Pixels, and how tiles of them are put together. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

using Color = std::array<uint8_t, 3>;

/// From the least alarming to the most.
enum class Mark : uint8_t { None, NegInf, PosInf, Nan };

struct Pixel {
  Color color{};
  uint8_t alpha = 255;
  /// Its shade where there is no colour.
  uint8_t level = 0;
};

struct Canvas {
  size_t height = 0;
  size_t width = 0;
  std::vector<Pixel> pixels;

  Pixel& at(size_t y, size_t x) { return pixels[y * width + x]; }
  const Pixel& at(size_t y, size_t x) const { return pixels[y * width + x]; }
};

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

inline constexpr Pixel kGutter{{32, 32, 32}, 255, 0};
inline constexpr Pixel kFrame{{128, 128, 128}, 255, 40};

inline Pixel marked_pixel(Mark mark) {
  const Color color = mark == Mark::Nan      ? Color{255, 0, 255}
                      : mark == Mark::PosInf ? Color{255, 255, 0}
                                             : Color{0, 255, 255};
  return {color, 255, 255};
}

/// A mark takes no memory of its own: no other pixel has one of their colours at the highest level.
inline Mark mark_of(const Pixel& pixel) {
  for (const Mark mark : {Mark::NegInf, Mark::PosInf, Mark::Nan}) {
    if (pixel.level == 255 && pixel.color == marked_pixel(mark).color) return mark;
  }
  return Mark::None;
}

inline Canvas filled(size_t height, size_t width, Pixel pixel) {
  return {height, width, std::vector<Pixel>(height * width, pixel)};
}

inline void paste(Canvas& onto, const Canvas& tile, size_t top, size_t left) {
  for (size_t y = 0; y < tile.height; ++y)
    std::copy_n(&tile.at(y, 0), tile.width, &onto.at(top + y, left));
}

inline Canvas zoomed(Canvas canvas, size_t zoom) {
  if (zoom == 1) return canvas;
  Canvas large = filled(canvas.height * zoom, canvas.width * zoom, {});
  for (size_t y = 0; y < large.height; ++y) {
    for (size_t x = 0; x < large.width; ++x) large.at(y, x) = canvas.at(y / zoom, x / zoom);
  }
  return large;
}

/// Tiles of one size, each in a frame, row by row on a grid that is about twice as wide as high.
inline Canvas tiled(const std::vector<Canvas>& tiles, size_t gutter) {
  const size_t height = tiles[0].height + 2;
  const size_t width = tiles[0].width + 2;
  const double ideal =
      std::sqrt(2.0 * static_cast<double>(tiles.size() * height) / static_cast<double>(width));
  const size_t widest = std::clamp<size_t>(static_cast<size_t>(std::ceil(ideal)), 1, tiles.size());
  const size_t rows = (tiles.size() + widest - 1) / widest;
  const size_t columns = (tiles.size() + rows - 1) / rows;
  Canvas grid =
      filled(rows * (height + gutter) + gutter, columns * (width + gutter) + gutter, kGutter);
  const Canvas frame = filled(height, width, kFrame);
  for (size_t i = 0; i < tiles.size(); ++i) {
    const size_t top = gutter + i / columns * (height + gutter);
    const size_t left = gutter + i % columns * (width + gutter);
    paste(grid, frame, top, left);
    paste(grid, tiles[i], top + 1, left + 1);
  }
  return grid;
}

/// The mean of a box of pixels over a dark ground, unless one is marked: a lone NaN must show.
inline Pixel blend(const Canvas& canvas, size_t top, size_t left, size_t height, size_t width) {
  std::array<uint64_t, 4> sums{};
  uint64_t count = 0;
  Mark worst = Mark::None;
  for (size_t y = top; y < std::min(top + height, canvas.height); ++y) {
    for (size_t x = left; x < std::min(left + width, canvas.width); ++x, count += 255) {
      const Pixel& pixel = canvas.at(y, x);
      worst = std::max(worst, mark_of(pixel));
      for (size_t c = 0; c < 3; ++c)
        sums[c] += uint64_t{pixel.color[c]} * pixel.alpha +
                   uint64_t{kGutter.color[c]} * (255U - pixel.alpha);
      sums[3] += uint64_t{pixel.level} * pixel.alpha;
    }
  }
  if (worst != Mark::None) return marked_pixel(worst);
  if (count == 0) return {};
  const auto mean = [&](size_t c) { return static_cast<uint8_t>((sums[c] + count / 2) / count); };
  return {{mean(0), mean(1), mean(2)}, 255, mean(3)};
}

LOVELY_END_DETAIL
