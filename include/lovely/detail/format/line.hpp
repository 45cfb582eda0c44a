// The summary line, field by field; docs/format.md is its specification.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/format/theme.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// The word for a tensor that has no values to show; "" for one that has.
inline std::string state_text(Summary::State state, const std::string& reason, bool ascii) {
  switch (state) {
    case Summary::State::Readable:
      break;
    case Summary::State::Undefined:
      return "undefined";
    case Summary::State::Empty:
      return "empty";
    case Summary::State::Meta:
      return "meta";
    case Summary::State::Opaque:
      return "opaque";
    case Summary::State::Unreadable:
      return "unreadable: " + printable(reason, ascii);
  }
  return "";
}

/// Lives no longer than the options and the theme that it is given. Each `add_` member appends
/// fields to one string, with a space before each.
class LineWriter {
 public:
  LineWriter(const Options& options, const Theme& theme)
      : options_(options), theme_(theme), number_(options) {}

  std::string text(const Summary& summary) const {
    if (options_.plain && !summary.repr.empty()) return summary.repr;
    std::string text = line(summary, true);
    if (options_.verbose && !summary.repr.empty()) text.append("\n").append(summary.repr);
    add_slices(text, summary, 1);
    return text;
  }

  std::string line(const Summary& summary, bool with_size) const {
    std::string line;
    line.reserve(160);
    line += "tensor";
    if (summary.state == Summary::State::Undefined) {
      add_field(line, muted(state(summary)));
      return line;
    }
    append_shape(line, summary);
    add_field(line, dtype_label(summary.dtype));
    if (!is_strided(summary)) add_field(line, summary.layout);
    if (summary.batched) add_field(line, "batched");
    add_count_and_size(line, summary, with_size);
    add_contents(line, summary, !summary.values.empty());
    add_gradient(line, summary);
    if (!summary.grad_fn.empty()) add_field(line, printable(summary.grad_fn, options_.ascii));
    if (!is_on_cpu(summary)) add_field(line, summary.device);
    add_values(line, summary);
    return line;
  }

  /// Range, moments, state and flags.
  std::string contents(const Summary& summary) const {
    std::string text;
    add_contents(text, summary, false);
    return text;
  }

  std::string contents(const Stats& stats) const {
    if (value_count(stats) == 0) return muted(state_text(Summary::State::Empty, "", false));
    std::string text;
    add_statistics(text, stats, false, false);
    return text;
  }

  /// The word that stands in place of the range and the moments, unpainted; "" if none does.
  std::string state(const Summary& summary) const {
    if (is_all_zeros(summary)) return "all_zeros";
    return state_text(summary.state, summary.reason, options_.ascii);
  }

  std::string flags(const Stats& stats) const {
    std::string text;
    add_flags(text, stats);
    return text;
  }

  std::string muted(std::string_view text) const { return painted(theme_.muted, text); }
  std::string alert(std::string_view text) const { return painted(theme_.alert, text); }

 private:
  void append_painted(std::string& line, const std::string& color, std::string_view text) const {
    line.append(color).append(text);
    if (!color.empty()) line += theme_.reset;
  }

  std::string painted(const std::string& color, std::string_view text) const {
    std::string result;
    append_painted(result, color, text);
    return result;
  }

  void append_shape(std::string& line, const Summary& summary) const {
    for (size_t dim = 0; dim < summary.shape.size(); ++dim) {
      line += dim == 0 ? "[" : ", ";
      if (dim < summary.names.size() && !summary.names[dim].empty()) {
        line.append(printable(summary.names[dim], options_.ascii)) += '=';
      }
      line += size_text(summary.shape[dim]);
    }
    if (!summary.shape.empty()) line += ']';
  }

  void add_count_and_size(std::string& line, const Summary& summary, bool with_size) const {
    const size_t start = line.size();
    if (summary.numel) {
      const uint64_t count = static_cast<uint64_t>(*summary.numel) *
                             static_cast<uint64_t>(values_per_element(summary));
      const int64_t longest =
          summary.shape.empty() ? 1 : *std::max_element(summary.shape.begin(), summary.shape.end());
      if (count != static_cast<uint64_t>(longest)) append_digits(line += " n=", false, count, 0);
    }
    if (summary.nnz) append_integer(line += " nnz=", *summary.nnz);
    if (with_size && summary.nbytes &&
        *summary.nbytes >= static_cast<uint64_t>(options_.show_mem_above)) {
      const bool after_count = line.size() > start;
      line += after_count ? " (" : " ";
      line += bytes_text(exact_bytes(*summary.nbytes, summary.numel, summary.element_size));
      if (after_count) line += ')';
    }
  }

  void add_contents(std::string& line, const Summary& summary, bool values_follow) const {
    if (summary.state != Summary::State::Readable) {
      append_painted(next_field(line), theme_.muted, state(summary));
    } else if (summary.stats) {
      add_statistics(line, *summary.stats, summary.is_complex, values_follow);
    }
  }

  void add_statistics(std::string& line, const Stats& stats, bool complex,
                      bool values_follow) const {
    if (is_all_zeros(stats)) {
      append_painted(next_field(line), theme_.muted, "all_zeros");
    } else {
      add_range(line, stats, complex, values_follow);
      add_moments(line, stats);
      if (options_.show_counts && stats.zeros > 0) {
        add_field(line, "zeros=" + share_text(stats.zeros, value_count(stats)));
      }
    }
    add_flags(line, stats);
  }

  void add_range(std::string& line, const Stats& stats, bool complex, bool values_follow) const {
    const bool lone = stats.finite == 1 && !values_follow;
    if (!stats.min || !stats.max || (stats.finite < 3 && !lone)) return;
    next_field(line) += complex ? "|x|" : "x";
    number_.append(line += lone ? "=" : options_.ascii ? " in [" : "∈[", *stats.min);
    if (lone) return;
    if (stats.histogram && options_.show_histogram) {
      line.append(" |").append(sparkline(*stats.histogram, options_.ascii)).append("| ");
    } else {
      line += ", ";
    }
    number_.append(line, *stats.max);
    line += ']';
  }

  void add_moments(std::string& line, const Stats& stats) const {
    const std::optional<double> mean = stats.mean();
    const std::optional<double> stddev = stats.stddev();
    if (!mean || !stddev) return;
    number_.append(next_field(line) += options_.ascii ? "mean=" : "μ=", *mean);
    line += options_.ascii ? " std=" : " σ=";
    if (is_finite(*stddev)) return number_.append(line, *stddev);
    line += number_.times_ten(stddev_of(stats.moments, stats.finite, 10));
  }

  void add_flags(std::string& line, const Stats& stats) const {
    const auto add = [&](const char* flag, int64_t count) {
      if (count == 0) return;
      const std::string how_many = options_.show_counts ? '(' + std::to_string(count) + ')' : "";
      append_painted(next_field(line), theme_.alert, flag + how_many);
    };
    add("+Inf!", stats.pos_inf);
    add("-Inf!", stats.neg_inf);
    add("NaN!", stats.nan);
  }

  void add_gradient(std::string& line, const Summary& summary) const {
    switch (summary.grad_state) {
      case Summary::Grad::NotRequired:
        return;
      case Summary::Grad::None:
        return append_painted(line += " grad=", theme_.muted, "None");
      case Summary::Grad::NonLeaf:
        return append_painted(line += " grad ", theme_.muted, "(non-leaf)");
      case Summary::Grad::Present:
        break;
    }
    if (!summary.grad || !options_.verbose_grad) {
      return append_painted(line += " grad", theme_.gradient, "*");
    }
    // The closing brace is painted apart, because a flag's reset also ends the gradient's colour.
    append_painted(line += " grad=", theme_.gradient, "{ " + contents(*summary.grad));
    append_painted(line, theme_.gradient, " }");
  }

  void add_values(std::string& line, const Summary& summary) const {
    if (summary.values.empty()) return;
    const bool nested = is_nested(summary);
    line += nested ? " [" : " ";
    size_t next = 0;
    for (const std::vector<int64_t>& shape : summary.value_shapes) {
      if (&shape != summary.value_shapes.data()) line += ", ";
      append_list(line, summary.values, next, shape);
    }
    if (nested) line += ']';
  }

  void append_list(std::string& line, const std::vector<Value>& values, size_t& next,
                   const std::vector<int64_t>& shape) const {
    if (std::find(shape.begin(), shape.end(), 0) != shape.end()) {
      line += "[]";
      return;
    }
    line.append(shape.size(), '[');
    for (int64_t done = 1; next < values.size(); ++done) {
      number_.append(line, values[next++]);
      size_t closed = 0;
      for (int64_t rest = done; closed < shape.size(); ++closed) {
        const int64_t size = shape[shape.size() - 1 - closed];
        if (rest < size || rest % size != 0) break;
        rest /= size;
        line += ']';
      }
      if (closed == shape.size()) break;
      line += ", ";
      if (closed > 0) line.append(closed, '[');
    }
  }

  void add_slices(std::string& text, const Summary& summary, size_t level) const {
    const auto new_line = [&]() -> std::string& {
      const auto indent = static_cast<size_t>(std::max(options_.indent, 0));
      return text.append("\n").append(level * indent, ' ');
    };
    for (const Summary& slice : summary.slices) {
      new_line() += line(slice, false);
      add_slices(text, slice, level + 1);
    }
    if (summary.omitted_slices != 0) new_line() += "...";
  }

  const Options& options_;
  const Theme& theme_;
  NumberWriter number_;
};

LOVELY_END_DETAIL
