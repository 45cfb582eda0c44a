// From a tensor to an Image.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/image/canvas.hpp"
#include "lovely/detail/image/clamping.hpp"
#include "lovely/detail/image/colors.hpp"
#include "lovely/detail/image/pictures.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/image.hpp"

LOVELY_BEGIN_DETAIL

/// The default range of `chans`, centred on zero. It stops short of outliers, which would leave all
/// else white.
inline std::pair<double, double> range_for(const Stats& stats) {
  if (stats.zeros == stats.finite) return {-1, 1};
  const double largest =
      std::max(magnitude(stats.min->as<double>()), magnitude(stats.max->as<double>()));
  const double typical = complex_magnitude(*stats.mean(), stats.stddev().value_or(0));
  const double reach = typical > 0 ? std::min(largest, 3 * typical) : largest;
  return {-reach, reach};
}

inline Image draw_channels(const Subject& subject, const ChansOptions& options) {
  Pictures pictures("chans", subject, 2, "[..., H, W]");
  const int64_t height = pictures.facts().shape.end()[-2];
  const int64_t width = pictures.facts().shape.back();
  Image image;
  image.note = pictures.cut(options.max_images, options.zoom, height, width);
  image.range = options.range ? *options.range : range_for(pictures.stats());
  const double low = image.range->first;
  const double high = image.range->second;
  LOVELY_ENSURE_VALUE(is_finite(low) && is_finite(high) && low < high,
                      "lovely::chans: the range must be finite and rising, but got ", low, " to ",
                      high);
  image.canvas = pictures.draw([&](const Source& picture) {
    Canvas canvas = filled(static_cast<size_t>(height), static_cast<size_t>(width), {});
    auto next = canvas.pixels.begin();
    for_each_double(picture, [&](double x) { *next++ = diverging_pixel(x, low, high); });
    return canvas;
  });
  return image;
}

/// The lowest and the highest finite value of the colour channels.
inline std::pair<double, double> color_range(const Pictures& pictures, size_t channels,
                                             bool channels_last) {
  if (channels < 4) {
    const Stats stats = pictures.stats();
    return {stats.min.value_or(Number()).as<double>(), stats.max.value_or(Number()).as<double>()};
  }
  // Only some layouts have a view without the alpha channel, so it is skipped value by value.
  const std::vector<int64_t>& shape = pictures.facts().shape;
  const int64_t channel_stride = channels_last ? 1 : shape.end()[-2] * shape.back();
  std::pair range{infinity(), -infinity()};
  pictures.for_each([&](const Source& picture) {
    int64_t index = 0;
    for_each_double(picture, [&](double x) {
      if (index++ / channel_stride % 4 == 3 || !is_finite(x)) return;
      range = {x < range.first ? x : range.first, x > range.second ? x : range.second};
    });
  });
  return range.first <= range.second ? range : std::pair(0.0, 0.0);
}

/// Maps a value of one colour channel to [0, 1].
using Denormalize = std::function<double(double value, size_t channel)>;

inline Denormalize denormalizer(const Pictures& pictures, RgbOptions options, size_t channels) {
  using Preset = RgbOptions::Preset;
  const size_t colors = std::min<size_t>(channels, 3);
  const bool is_bytes = pictures.facts().dtype == &dtype_of(c10::kByte);
  const bool given = !options.mean.empty() || !options.stddev.empty();
  LOVELY_ENSURE_VALUE(!given || options.preset == Preset::None,
                      "lovely::rgb: give a preset or a mean and stddev, but got both");
  if (options.preset == Preset::MinMax) {
    return [range = color_range(pictures, channels, options.channels_last)](double value,
                                                                            size_t /*channel*/) {
      return share_of(value, range.first, range.second);
    };
  }
  LOVELY_ENSURE_TYPE(options.preset == Preset::None || !is_bytes,
                     "lovely::rgb: a normalised image must be floating-point, but got uint8");
  if (options.preset == Preset::Imagenet) {
    LOVELY_ENSURE_VALUE(colors == 3, "lovely::rgb: the Imagenet preset needs 3 colours, but got ",
                        colors);
    options.mean = {0.485, 0.456, 0.406};
    options.stddev = {0.229, 0.224, 0.225};
  }
  if (options.preset == Preset::Symmetric) options.mean = options.stddev = {0.5};
  if (options.mean.empty()) options.mean = {0};
  if (options.stddev.empty()) options.stddev = {is_bytes ? 1.0 / 255 : 1};
  for (const std::vector<double>* numbers : {&options.mean, &options.stddev}) {
    const bool finite =
        std::all_of(numbers->begin(), numbers->end(), [](double x) { return is_finite(x); });
    LOVELY_ENSURE_VALUE(
        finite && (numbers->size() == 1 || numbers->size() == colors),
        "lovely::rgb: mean and stddev must each be finite, and one number or one for each of ",
        colors, " colours, but got ", c10::ArrayRef<double>(*numbers));
  }
  return [mean = options.mean, stddev = options.stddev](double value, size_t channel) {
    return value * stddev[channel % stddev.size()] + mean[channel % mean.size()];
  };
}

inline void check_rgb_shape(const Facts& facts, const RgbOptions& options) {
  const auto fits = [](int64_t channels) {
    return channels == 1 || channels == 3 || channels == 4;
  };
  const int64_t first = facts.shape.end()[-3];
  const int64_t last = facts.shape.back();
  const char* hint = options.channels_last
                         ? (fits(first) ? "; it would fit without channels_last" : "")
                     : fits(last) ? "; it would fit with channels_last"
                                  : "; chans draws any number of channels";
  LOVELY_ENSURE_VALUE(fits(options.channels_last ? last : first), "lovely::rgb: the shape must be ",
                      options.channels_last ? "[..., H, W, C]" : "[..., C, H, W]",
                      " with C of 1, 3 or 4, but got ", shape_text(facts.shape), hint);
  const Dtype& dtype = *facts.dtype;
  const bool has_scale =
      is_floating(dtype.scalar) || dtype.family == Family::Quantized || dtype.scalar <= Scalar::U8;
  LOVELY_ENSURE_TYPE(
      has_scale || options.preset == RgbOptions::Preset::MinMax || !options.stddev.empty(),
      "lovely::rgb: without MinMax or a stddev the dtype must be floating or uint8, but got ",
      dtype.name);
}

inline Pixel finished(Pixel pixel, size_t colors) {
  if (pixel.level != 0) return marked_pixel(static_cast<Mark>(pixel.level));
  if (colors == 1) pixel.color[1] = pixel.color[2] = pixel.color[0];
  pixel.level =
      byte_of((0.299 * pixel.color[0] + 0.587 * pixel.color[1] + 0.114 * pixel.color[2]) / 255);
  return pixel;
}

inline Image draw_rgb(const Subject& subject, const RgbOptions& options) {
  Pictures pictures("rgb", subject, 3, options.channels_last ? "[..., H, W, C]" : "[..., C, H, W]");
  check_rgb_shape(pictures.facts(), options);
  const auto sizes = pictures.facts().shape.end() - 3;
  const auto channels = static_cast<size_t>(sizes[options.channels_last ? 2 : 0]);
  const int64_t height = sizes[options.channels_last ? 0 : 1];
  const int64_t width = sizes[options.channels_last ? 1 : 2];
  Image image;
  image.has_alpha = channels == 4;
  image.note = pictures.cut(options.max_images, options.zoom, height, width);
  const size_t colors = std::min<size_t>(channels, 3);
  const Denormalize denormalize = denormalizer(pictures, options, channels);
  const double opaque =
      c10::isIntegralType(subject.tensor.scalar_type(), /*includeBool=*/false) ? 255 : 1;
  ClampTally clamping;
  image.canvas = pictures.draw([&](const Source& picture) {
    Canvas canvas = filled(static_cast<size_t>(height), static_cast<size_t>(width), {});
    size_t place = 0;
    size_t channel = 0;
    // Until all of a pixel's channels have come, its level holds its worst mark.
    for_each_double(picture, [&](double x) {
      Pixel& pixel = canvas.pixels[place];
      if (!is_finite(x)) {
        pixel.level = std::max(pixel.level, static_cast<uint8_t>(mark_of(x)));
      } else if (channel == 3) {
        pixel.alpha = byte_of(x / opaque);
      } else {
        const double shade = denormalize(x, channel);
        clamping.add(x, shade);
        pixel.color[channel] = byte_of(shade);
      }
      size_t& inner = options.channels_last ? channel : place;
      if (++inner < (options.channels_last ? channels : canvas.pixels.size())) return;
      inner = 0;
      ++(options.channels_last ? place : channel);
    });
    for (Pixel& pixel : canvas.pixels) pixel = finished(pixel, colors);
    return canvas;
  });
  const std::string clamped = clamping.note(options, colors);
  image.note += (image.note.empty() || clamped.empty() ? "" : "; ") + clamped;
  return image;
}

LOVELY_END_DETAIL
