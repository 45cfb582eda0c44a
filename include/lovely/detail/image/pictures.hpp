// Picks the pictures to draw along a tensor's leading dimensions, and tiles them.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/image/canvas.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/reduce/cpu/doubles.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// Calls `visit(x)` on each value of a real source, in row-major order.
template <class Visit>
void for_each_double(const Source& source, Visit visit) {
  source.for_each_run([&](Encoding encoding, const char* elements, size_t count) {
    for_each_as_doubles(encoding.scalar, elements, count, [&](const double* values, size_t length) {
      for (size_t i = 0; i < length; ++i) visit(values[i]);
    });
  });
}

/// Use it inside `inspect`, on a subject that is open with kValues.
class Pictures {
 public:
  /// Turns one picture into pixels.
  using Paint = std::function<Canvas(const Source&)>;

  /// Each picture is the last `rank` dimensions, as `expected` says.
  Pictures(const char* function, const Subject& subject, size_t rank, const char* expected)
      : function_(function), subject_(subject) {
    const Facts& facts = subject_.facts;
    require_values(function, facts);
    LOVELY_ENSURE_VALUE(
        facts.shape.size() >= rank && facts.numel != 0 && facts.kind != Kind::Nested,
        "lovely::", function, ": the shape must be ", expected,
        ", not empty and not nested, but got ", shape_text(facts.shape));
    LOVELY_ENSURE_TYPE(!facts.is_complex() && facts.dtype->values_per_element() == 1,
                       "lovely::", function, ": the dtype must hold one real number, but got ",
                       facts.dtype->name);
    kept_.assign(facts.shape.begin(), facts.shape.end() - static_cast<ptrdiff_t>(rank));
  }

  const Facts& facts() const { return subject_.facts; }

  /// Keeps as many as the limits allow, and returns a note if that is not all.
  std::string cut(int64_t max_images, int zoom, int64_t height, int64_t width) {
    constexpr int64_t kMostPixels = 1 << 26;
    check_at_least(function_, "max_images", max_images, 1);
    check_between(function_, "zoom", zoom, 1, 64);
    zoom_ = static_cast<size_t>(zoom);
    int64_t room = std::min(max_images, kMostPixels / (height * width) / (zoom * zoom));
    LOVELY_ENSURE_VALUE(room > 0, "lovely::", function_, ": a picture must have at most ",
                        kMostPixels, " pixels, but got ", height, " x ", width, " at zoom ", zoom);
    const std::vector<int64_t> all = kept_;
    for (size_t dim = kept_.size(); dim-- > 0; room /= kept_[dim])
      kept_[dim] = std::min(kept_[dim], room);
    return kept_ == all
               ? ""
               : "showing the first " + shape_text(kept_) + " of " + shape_text(all) + " pictures";
  }

  /// The statistics of the pictures that are kept, reduced on their device.
  Stats stats() const {
    Stats total;
    for_each([&](const Source& picture) {
      total = merge(total, Reduction(picture, Options{}, 0).scan());
    });
    return total;
  }

  /// Visits each picture that is kept.
  void for_each(const std::function<void(const Source&)>& visit) const {
    walk(subject_, 0, [&](const Source& picture) {
      visit(picture);
      return Canvas{1, 1, {Pixel{}}};
    });
  }

  Canvas draw(const Paint& paint) const {
    return walk(subject_, 0, [&](const Source& source) { return zoomed(paint(source), zoom_); });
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
  const Subject& subject_;
  std::vector<int64_t> kept_;
  size_t zoom_ = 1;
};

LOVELY_END_DETAIL
