// From a tensor to an Image. Included by image.hpp, after its types.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/image/colors.hpp"
#include "lovely/detail/subject.hpp"

LOVELY_BEGIN_DETAIL

/// The first pictures along a tensor's leading dimensions. Use it in a QuietScope.
class Pictures {
 public:
  /// Turns one picture's values, in row-major order, into pixels.
  using Paint = std::function<Canvas(const std::vector<double>&)>;

  /// Each picture is the last `rank` dimensions, as `expected` says.
  Pictures(const char* function, const at::Tensor& t, size_t rank, const char* expected)
      : function_(function), subject_(open_subject(t)) {
    const Summary& facts = subject_.facts;
    require_values(function, facts);
    TORCH_CHECK_VALUE(facts.shape.size() >= rank && facts.numel != 0 && facts.layout != "nested",
                      "lovely::", function, ": the shape must be ", expected,
                      ", not empty and not nested, but got ", shape_text(facts.shape));
    TORCH_CHECK_TYPE(!facts.is_complex && dtype_named(facts.dtype)->family != Family::Float4,
                     "lovely::", function, ": the dtype must hold one real number, but got ",
                     facts.dtype);
    kept_.assign(facts.shape.begin(), facts.shape.end() - static_cast<ptrdiff_t>(rank));
  }

  const Summary& facts() const { return subject_.facts; }

  /// Keeps as many as the limits allow, and returns a note if that is not all.
  std::string cut(int64_t max_images, int zoom, int64_t height, int64_t width) {
    constexpr int64_t kMostPixels = 1 << 26;
    check_at_least(function_, "max_images", max_images, 1);
    check_between(function_, "zoom", zoom, 1, 64);
    zoom_ = static_cast<size_t>(zoom);
    int64_t room = std::min(max_images, kMostPixels / (height * width) / (zoom * zoom));
    TORCH_CHECK_VALUE(room > 0, "lovely::", function_, ": a picture must have at most ",
                      kMostPixels, " pixels, but got ", height, " x ", width, " at zoom ", zoom);
    const std::vector<int64_t> all = kept_;
    for (size_t dim = kept_.size(); dim-- > 0; room /= kept_[dim])
      kept_[dim] = std::min(kept_[dim], room);
    return kept_ == all
               ? ""
               : "showing the first " + shape_text(kept_) + " of " + shape_text(all) + " pictures";
  }

  /// Of the pictures that are kept, reduced on their device.
  Stats stats() const {
    const RawOperatorScope raw;
    Stats total;
    walk(subject_, 0, [&](const Source& source) {
      total = merge(total, Reduction(source, Options{}, false).scan());
      return Canvas{1, 1, {Pixel{}}};
    });
    return total;
  }

  Canvas draw(const Paint& paint) const {
    const RawOperatorScope raw;
    return walk(subject_, 0, [&](const Source& source) {
      std::vector<double> values;
      source.for_each_value([&](const Value& value) { values.push_back(value.real.as<double>()); });
      return zoomed(paint(values), zoom_);
    });
  }

 private:
  /// Outer dimensions get wider gutters, which shows the grouping.
  Canvas walk(const Subject& subject, size_t dim,
              const std::function<Canvas(const Source&)>& picture) const {
    require_values(function_, subject.facts);
    if (dim == kept_.size()) return picture(*subject.source);
    std::vector<Canvas> tiles;
    for (int64_t i = 0; i < kept_[dim]; ++i)
      tiles.push_back(walk(slice_of(subject, i), dim + 1, picture));
    if (tiles.size() == 1) return std::move(tiles[0]);
    const auto levels = std::count_if(kept_.begin() + static_cast<ptrdiff_t>(dim), kept_.end(),
                                      [](int64_t n) { return n > 1; });
    return tiled(tiles, static_cast<size_t>(4 * levels - 2));
  }

  const char* function_;
  Subject subject_;
  std::vector<int64_t> kept_;
  size_t zoom_ = 1;
};

/// Around zero. It stops short of outliers, which would leave all else white.
inline std::pair<double, double> range_for(const Stats& stats) {
  if (stats.zeros == stats.finite) return {-1, 1};
  const double largest =
      std::max(magnitude(stats.min->as<double>()), magnitude(stats.max->as<double>()));
  const double typical = complex_magnitude(*stats.mean(), stats.stddev().value_or(0));
  const double reach = typical > 0 ? std::min(largest, 3 * typical) : largest;
  return {-reach, reach};
}

inline Image draw_channels(const at::Tensor& t, const ChansOptions& options) {
  const QuietScope quiet;
  Pictures pictures("chans", t, 2, "[..., H, W]");
  const int64_t height = pictures.facts().shape.end()[-2];
  const int64_t width = pictures.facts().shape.back();
  Image image;
  image.options = default_options();
  image.note = pictures.cut(options.max_images, options.zoom, height, width);
  image.range = options.range ? *options.range : range_for(pictures.stats());
  const double low = image.range->first;
  const double high = image.range->second;
  TORCH_CHECK_VALUE(is_finite(low) && is_finite(high) && low < high,
                    "lovely::chans: the range must be finite and rising, but got ", low, " to ",
                    high);
  image.canvas = pictures.draw([&](const std::vector<double>& values) {
    Canvas canvas = filled(static_cast<size_t>(height), static_cast<size_t>(width), {});
    for (size_t i = 0; i < values.size(); ++i)
      canvas.pixels[i] = diverging_pixel(values[i], low, high);
    return canvas;
  });
  return image;
}

/// Maps a value of one colour channel to [0, 1].
using Denormalize = std::function<double(double value, size_t channel)>;

inline Denormalize denormalizer(const Pictures& pictures, RgbOptions options, size_t colors) {
  using Preset = RgbOptions::Preset;
  const bool given = !options.mean.empty() || !options.stddev.empty();
  TORCH_CHECK_VALUE(!given || options.preset == Preset::None,
                    "lovely::rgb: give a preset or a mean and stddev, but got both");
  if (options.preset == Preset::MinMax) {
    const Stats stats = pictures.stats();
    const auto low = stats.min.value_or(Number()).as<double>();
    const auto high = stats.max.value_or(Number()).as<double>();
    return [=](double value, size_t /*channel*/) { return share_of(value, low, high); };
  }
  TORCH_CHECK_TYPE(options.preset == Preset::None || pictures.facts().dtype != "uint8",
                   "lovely::rgb: a normalised image must be floating-point, but got uint8");
  if (options.preset == Preset::Imagenet) {
    TORCH_CHECK_VALUE(colors == 3, "lovely::rgb: the Imagenet preset needs 3 colours, but got ",
                      colors);
    options.mean = {0.485, 0.456, 0.406};
    options.stddev = {0.229, 0.224, 0.225};
  }
  if (options.preset == Preset::Symmetric) options.mean = options.stddev = {0.5};
  if (options.mean.empty()) options.mean = {0};
  if (options.stddev.empty()) options.stddev = {pictures.facts().dtype == "uint8" ? 1.0 / 255 : 1};
  for (const std::vector<double>* it : {&options.mean, &options.stddev}) {
    const bool finite = std::all_of(it->begin(), it->end(), [](double x) { return is_finite(x); });
    TORCH_CHECK_VALUE(
        finite && (it->size() == 1 || it->size() == colors),
        "lovely::rgb: mean and stddev must each be finite, and one number or one for each of ",
        colors, " colours, but got ", c10::ArrayRef<double>(*it));
  }
  return [mean = options.mean, stddev = options.stddev](double value, size_t channel) {
    return value * stddev[channel % stddev.size()] + mean[channel % mean.size()];
  };
}

inline void check_rgb_shape(const Summary& facts, const RgbOptions& options) {
  const auto fits = [](int64_t channels) {
    return channels == 1 || channels == 3 || channels == 4;
  };
  const int64_t first = facts.shape.end()[-3];
  const int64_t last = facts.shape.back();
  const char* hint = options.channels_last
                         ? (fits(first) ? "; it would fit without channels_last" : "")
                     : fits(last) ? "; it would fit with channels_last"
                                  : "; chans draws any number of channels";
  TORCH_CHECK_VALUE(fits(options.channels_last ? last : first), "lovely::rgb: the shape must be ",
                    options.channels_last ? "[..., H, W, C]" : "[..., C, H, W]",
                    " with C of 1, 3 or 4, but got ", shape_text(facts.shape), hint);
  const Dtype& dtype = *dtype_named(facts.dtype);
  const bool has_scale =
      is_floating(dtype.scalar) || dtype.family == Family::Quantized || dtype.scalar <= Scalar::U8;
  TORCH_CHECK_TYPE(
      has_scale || options.preset == RgbOptions::Preset::MinMax || !options.stddev.empty(),
      "lovely::rgb: without MinMax or a stddev the dtype must be floating or uint8, but got ",
      facts.dtype);
}

inline Image draw_rgb(const at::Tensor& t, const RgbOptions& options) {
  const QuietScope quiet;
  Pictures pictures("rgb", t, 3, options.channels_last ? "[..., H, W, C]" : "[..., C, H, W]");
  check_rgb_shape(pictures.facts(), options);
  const auto sizes = pictures.facts().shape.end() - 3;
  const auto channels = static_cast<size_t>(sizes[options.channels_last ? 2 : 0]);
  const int64_t height = sizes[options.channels_last ? 0 : 1];
  const int64_t width = sizes[options.channels_last ? 1 : 2];
  Image image;
  image.options = default_options();
  image.has_alpha = channels == 4;
  image.note = pictures.cut(options.max_images, options.zoom, height, width);
  const size_t colors = std::min<size_t>(channels, 3);
  std::optional<Pictures> without_alpha;
  if (channels == 4 && options.preset == RgbOptions::Preset::MinMax) {
    const RawOperatorScope raw;
    without_alpha.emplace("rgb", t.narrow(options.channels_last ? -1 : -3, 0, 3), 3, "");
    without_alpha->cut(options.max_images, options.zoom, height, width);
  }
  const Denormalize denormalize =
      denormalizer(without_alpha ? *without_alpha : pictures, options, colors);
  const double opaque = c10::isIntegralType(t.scalar_type(), /*includeBool=*/false) ? 255 : 1;
  image.canvas = pictures.draw([&](const std::vector<double>& values) {
    Canvas canvas = filled(static_cast<size_t>(height), static_cast<size_t>(width), {});
    for (size_t i = 0; i < canvas.pixels.size(); ++i) {
      const auto value = [&](size_t c) {
        return values[options.channels_last ? i * channels + c : c * canvas.pixels.size() + i];
      };
      Pixel& pixel = canvas.pixels[i];
      for (size_t c = 0; c < channels; ++c) pixel.mark = std::max(pixel.mark, mark_of(value(c)));
      if (pixel.mark != Mark::None) {
        pixel = marked_pixel(pixel.mark);
        continue;
      }
      for (size_t c = 0; c < 3; ++c)
        pixel.color[c] = byte_of(denormalize(value(c % colors), c % colors));
      if (channels == 4) pixel.alpha = byte_of(value(3) / opaque);
      pixel.level =
          byte_of((0.299 * pixel.color[0] + 0.587 * pixel.color[1] + 0.114 * pixel.color[2]) / 255);
    }
    return canvas;
  });
  return image;
}

LOVELY_END_DETAIL
