// Tensors as pictures in the terminal.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/image/canvas.hpp"
#include "lovely/summarize.hpp"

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
  /// What was cut, or "".
  std::string note;
  /// The room for its text. Unset: the terminal's when streaming to one, else 120 columns.
  std::optional<int> max_columns;
  std::optional<int> max_rows;
  /// 24-bit colour, or else 256 colours. Unset: by the environment variable COLORTERM.
  std::optional<bool> true_color;
  /// How to print it.
  Options options;

  /// A new uint8 CPU tensor at full size: [height, width, 3], or 4 with alpha.
  LOVELY_API at::Tensor pixels() const;
};

/// Draws [..., C, H, W] with 1, 3 or 4 channels, as floats in [0, 1] or uint8. One image is drawn
/// bare; leading dimensions are tiled. NaN and Inf are marked.
///
///     std::cout << lovely::rgb(batch, {.preset = lovely::RgbOptions::Preset::Imagenet}) << '\n';
///
/// Copies only what it draws. Throws c10::Error for a tensor or an option that cannot be drawn.
LOVELY_API Image rgb(const at::Tensor& t, const RgbOptions& options = {});

/// Draws each [H, W] of [..., H, W] from blue through white to orange, with a legend.
///
///     std::cout << lovely::chans(activations[0]) << '\n';
///
/// Copies only what it draws. Throws c10::Error for a tensor or an option that cannot be drawn.
LOVELY_API Image chans(const at::Tensor& t, const ChansOptions& options = {});

/// Half blocks in colour, or else grey characters; shrunk to fit, without hiding a NaN.
LOVELY_API std::string to_string(const Image& image);

/// Writes the text, coloured as a summary is, to fit the terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Image& image);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Image> : lovely::detail::FormatsAsString<lovely::Image> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/image_text.hpp"
#include "lovely/detail/image/draw.hpp"

namespace lovely {

LOVELY_API at::Tensor Image::pixels() const {
  const detail::RawOperatorScope raw;
  at::Tensor result = at::empty(
      {static_cast<int64_t>(canvas.height), static_cast<int64_t>(canvas.width), has_alpha ? 4 : 3},
      c10::kByte);
  auto* next = static_cast<uint8_t*>(result.data_ptr());
  for (const detail::Pixel& pixel : canvas.pixels) {
    next = std::copy(pixel.color.begin(), pixel.color.end(), next);
    if (has_alpha) *next++ = pixel.alpha;
  }
  return result;
}

LOVELY_API Image rgb(const at::Tensor& t, const RgbOptions& options) {
  return detail::draw_rgb(t, options);
}

LOVELY_API Image chans(const at::Tensor& t, const ChansOptions& options) {
  return detail::draw_channels(t, options);
}

LOVELY_API std::string to_string(const Image& image) {
  return detail::ImageWriter(image, image.options.color.value_or(false), std::nullopt).text();
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Image& image) {
  const bool color = image.options.color.value_or(detail::wants_color(stream));
  return detail::write_text(
      stream, detail::ImageWriter(image, color, detail::terminal_size(stream)).text());
}

}  // namespace lovely
#endif
