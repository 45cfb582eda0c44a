// The settings and the result of `rgb` and `chans`. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/detail/image/canvas.hpp"
#include "lovely/options.hpp"

namespace at {
class Tensor;  // NOLINT(readability-redundant-declaration)
}

namespace lovely {

/// Settings of `rgb`.
struct RgbOptions {
  /// How the image was normalised: not at all, with ImageNet's mean and deviation, or to [-1, 1].
  /// MinMax stretches the values that are drawn to [0, 1].
  enum class Preset { None, Imagenet, Symmetric, MinMax };

  Preset preset = Preset::None;
  /// In place of a preset, draws x × stddev + mean. One for all colours, or one for each.
  std::vector<double> mean = {};
  std::vector<double> stddev = {};
  /// The shape is [..., H, W, C].
  bool channels_last = false;
  /// Pixels for each element, along each side; 1 to 64.
  int zoom = 1;
  /// More are cut, with a note, before anything is copied.
  int64_t max_images = 64;
};

/// Settings of `chans`.
struct ChansOptions {
  /// The ends of the colour map. Unset: ± the largest magnitude, up to 3 × sqrt(μ² + σ²).
  std::optional<std::pair<double, double>> range = std::nullopt;
  /// As in RgbOptions.
  int zoom = 1;
  int64_t max_images = 256;
};

/// What `rgb` and `chans` return. It holds no tensor.
struct Image {
  /// Private: read it through pixels().
  detail::Canvas canvas;
  bool has_alpha = false;
  /// The ends of the colour map, from `chans`.
  std::optional<std::pair<double, double>> range;
  /// What was cut or clamped, or "".
  std::string note;
  /// The room for its text. Unset: the terminal's when streaming to one, else 120 columns.
  std::optional<int> max_columns;
  std::optional<int> max_rows;
  /// 24-bit colour, or else 256 colours. Unset: by the environment variable COLORTERM.
  std::optional<bool> true_color;
  /// How to print it.
  Options options;

  /// A new uint8 CPU tensor at full size: [height, width, 3], or 4 with alpha. Needs image.hpp.
  [[nodiscard]] LOVELY_API at::Tensor pixels() const;
};

/// Half blocks in colour, or else grey characters; shrunk to fit, without hiding a NaN.
[[nodiscard]] LOVELY_API std::string to_string(const Image& image);

/// Writes the text, coloured as a summary is, to fit the terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Image& image);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Image)

#if LOVELY_DEFINITIONS
#include "lovely/detail/image/text-inl.hpp"
#endif
