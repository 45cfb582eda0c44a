// Values laid out as Python's repr of a tensor lays them out.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/number.hpp"
#include "lovely/options.hpp"

LOVELY_BEGIN_DETAIL

/// The one notation and width that all the shown real, or imaginary, parts share.
class Column {
 public:
  Column(const std::vector<Number>& shown, const PrintOptions& options)
      : precision_(options.precision) {
    std::vector<Number> decisive;
    double smallest = infinity();
    double largest = 0;
    for (const Number number : shown) {
      const auto x = number.as<double>();
      if (number.kind() == Number::Kind::Float && (!is_finite(x) || is_zero(x))) continue;
      decisive.push_back(number);
      smallest = std::min(smallest, magnitude(x));
      largest = std::max(largest, magnitude(x));
      whole_ = whole_ && x == __builtin_floor(x);
    }
    if (decisive.empty()) return;
    const bool extreme = largest > 1e8 || smallest < 1e-4 || largest / smallest > 1000;
    scientific_ = options.sci_mode.value_or(extreme);
    for (const Number number : decisive) width_ = std::max(width_, bare(number).size());
  }

  size_t width() const { return width_; }

  std::string bare(Number number) const {
    if (number.kind() != Number::Kind::Float) return integer_text(number);
    const auto x = number.as<double>();
    if (whole_ && !scientific_ && is_finite(x)) return decimal_text(x, 0, false) + '.';
    return decimal_text(x, precision_, scientific_);
  }

  std::string padded(Number number) const {
    std::string text = bare(number);
    return text.insert(0, width_ - std::min(width_, text.size()), ' ');
  }

 private:
  int precision_;
  bool whole_ = true;
  bool scientific_ = false;
  size_t width_ = 1;
};

/// Nested lists of the values that are shown: all, or with `abridged` those at the edges.
class PythonValues {
 public:
  PythonValues(std::vector<Number> real, std::vector<Number> imag, std::vector<int64_t> shape,
               bool abridged, const PrintOptions& options)
      : real_(std::move(real)),
        imag_(std::move(imag)),
        shape_(std::move(shape)),
        abridged_(abridged),
        options_(options),
        real_column_(real_, options),
        imag_column_(imag_, options) {}

  /// `indent` is the column of the first bracket.
  std::string text(size_t indent) {
    next_ = 0;
    text_.clear();
    add_list(0, indent);
    return text_;
  }

 private:
  void add_value() {
    text_ += real_column_.padded(real_.at(next_));
    if (!imag_.empty()) {
      const std::string imag = imag_column_.bare(imag_[next_]);
      text_ += (imag[0] == '-' ? "" : "+") + imag + 'j';
    }
    ++next_;
  }

  int64_t items_per_line(size_t indent) const {
    const size_t item = real_column_.width() + 2 + (imag_.empty() ? 0 : imag_column_.width() + 1);
    const int64_t room = options_.linewidth - static_cast<int64_t>(indent);
    return std::max<int64_t>(1, room / static_cast<int64_t>(item));
  }

  void add_list(size_t dim, size_t indent) {
    if (dim == shape_.size()) return add_value();
    const int64_t edge = options_.edgeitems;
    const bool cut = abridged_ && shape_[dim] - edge > edge;
    const size_t below = shape_.size() - dim - 1;
    const int64_t per_line = below == 0 ? items_per_line(indent) : 1;
    text_ += '[';
    for (int64_t i = 0; i < (cut ? 2 * edge + 1 : shape_[dim]); ++i) {
      if (i > 0 && i % per_line == 0) {
        text_.append(",").append(std::max<size_t>(below, 1), '\n').append(indent + 1, ' ');
      } else if (i > 0) {
        text_ += ", ";
      }
      if (cut && i == edge) {
        text_ += below == 0 && edge > 0 ? " ..." : "...";
      } else {
        add_list(dim + 1, indent + 1);
      }
    }
    text_ += ']';
  }

  std::vector<Number> real_;
  std::vector<Number> imag_;
  std::vector<int64_t> shape_;
  bool abridged_;
  PrintOptions options_;
  Column real_column_;
  Column imag_column_;
  size_t next_ = 0;
  std::string text_;
};

/// Closes `text` with the suffixes and a parenthesis, wrapping where Python does.
inline std::string with_suffixes(std::string text, const std::vector<std::string>& suffixes,
                                 size_t indent, bool on_new_line, int linewidth) {
  // Python counts the first line two columns too long.
  size_t column = text.size() - (text.rfind('\n') + 1) + 2;
  for (const std::string& suffix : suffixes) {
    if (on_new_line || column + suffix.size() + 2 > static_cast<size_t>(linewidth)) {
      text.append(",\n").append(indent, ' ');
      column = indent;
    } else {
      text += ", ";
      column += 2;
    }
    text += suffix;
    column += suffix.size();
    on_new_line = false;
  }
  return text + ')';
}

LOVELY_END_DETAIL
