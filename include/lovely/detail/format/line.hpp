// The summary line, field by field; docs/format.md is its specification.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "lovely/detail/dtypes.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/moments.hpp"
#include "lovely/format/theme.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline std::string size_text(int64_t size) {
  return size == kVariableSize ? "*" : std::to_string(size);
}

inline std::string shape_text(const std::vector<int64_t>& shape) {
  return '[' + join(shape, ", ", size_text) + ']';
}

/// False if the tensor is undefined, or failed before it told its sizes.
inline bool has_shape(const Summary& summary) { return summary.numel || !summary.shape.empty(); }

inline int64_t value_count(const Stats& stats) {
  return stats.finite + stats.nan + stats.pos_inf + stats.neg_inf;
}

inline bool is_all_zeros(const Stats& stats) {
  return value_count(stats) >= 2 && stats.finite > 0 && stats.zeros == stats.finite;
}

/// Lives no longer than the options and the theme that it is given.
class LineWriter {
 public:
  LineWriter(const Options& options, const Theme& theme)
      : options_(options), theme_(theme), number_(options) {}

  std::string text(const Summary& summary) const {
    if (options_.plain && !summary.repr.empty()) return summary.repr;
    std::string text = line(summary, true);
    if (options_.verbose && !summary.repr.empty()) text += '\n' + summary.repr;
    add_slices(text, summary, 1);
    return text;
  }

  std::string line(const Summary& summary, bool with_size) const {
    if (summary.state == Summary::State::Undefined) return "tensor " + muted("undefined");
    std::string line = head(summary);
    add_field(line, dtype_label(summary.dtype));
    if (summary.layout != "strided") add_field(line, summary.layout);
    if (summary.batched) add_field(line, "batched");
    add_field(line, count_and_size(summary, with_size));
    add_field(line, contents(summary, !summary.values.empty()));
    add_field(line, gradient(summary));
    add_field(line, printable(summary.grad_fn, options_.ascii));
    if (summary.device != "cpu") add_field(line, summary.device);
    add_field(line, value_list(summary));
    return line;
  }

  /// Range, moments, state and flags.
  std::string contents(const Summary& summary, bool values_follow) const {
    std::string text = state(summary);
    if (!summary.stats) return text;
    if (text.empty()) {
      text = range(*summary.stats, summary.is_complex, values_follow);
      add_field(text, moments(*summary.stats));
    }
    add_field(text, flags(*summary.stats));
    return text;
  }

  std::string contents(const Stats& stats) const {
    Summary summary;
    summary.state = value_count(stats) == 0 ? Summary::State::Empty : Summary::State::Readable;
    summary.stats = stats;
    return contents(summary, false);
  }

  std::string state(const Summary& summary) const {
    switch (summary.state) {
      case Summary::State::Readable:
        return summary.stats && is_all_zeros(*summary.stats) ? muted("all_zeros") : "";
      case Summary::State::Undefined:
        return muted("undefined");
      case Summary::State::Empty:
        return muted("empty");
      case Summary::State::Meta:
        return muted("meta");
      case Summary::State::Opaque:
        return muted("opaque");
      case Summary::State::Unreadable:
        break;
    }
    return muted("unreadable: " + printable(summary.reason, options_.ascii));
  }

  std::string range(const Stats& stats, bool complex, bool values_follow) const {
    if (!stats.min || !stats.max) return "";
    const std::string x = complex ? "|x|" : "x";
    if (stats.finite == 1 && !values_follow) return x + '=' + number_(*stats.min);
    if (stats.finite < 3) return "";
    const std::string middle = stats.histogram && options_.show_histogram
                                   ? " |" + sparkline(*stats.histogram, options_.ascii) + "| "
                                   : ", ";
    return x + (options_.ascii ? " in [" : "∈[") + number_(*stats.min) + middle +
           number_(*stats.max) + ']';
  }

  std::string moments(const Stats& stats) const {
    const std::optional<double> mean = stats.mean();
    const std::optional<double> stddev = stats.stddev();
    if (!mean || !stddev) return "";
    return (options_.ascii ? "mean=" : "μ=") + number_(*mean) + (options_.ascii ? " std=" : " σ=") +
           (is_finite(*stddev) ? number_(*stddev)
                               : number_.times_ten(stddev_of(stats.moments, stats.finite, 10)));
  }

  std::string flags(const Stats& stats) const {
    std::string text;
    if (stats.pos_inf > 0) add_field(text, alert("+Inf!"));
    if (stats.neg_inf > 0) add_field(text, alert("-Inf!"));
    if (stats.nan > 0) add_field(text, alert("NaN!"));
    return text;
  }

  std::string muted(const std::string& text) const { return paint(theme_.muted, text); }
  std::string alert(const std::string& text) const { return paint(theme_.alert, text); }

 private:
  std::string paint(const std::string& color, const std::string& text) const {
    return color.empty() ? text : color + text + theme_.reset;
  }

  std::string head(const Summary& summary) const {
    if (summary.shape.empty()) return "tensor";
    size_t dim = 0;
    const auto sized = [&](int64_t size) {
      const std::string name = dim < summary.names.size() ? summary.names[dim++] : "";
      return name.empty() ? size_text(size)
                          : printable(name, options_.ascii) + '=' + size_text(size);
    };
    return "tensor[" + join(summary.shape, ", ", sized) + ']';
  }

  std::string count_and_size(const Summary& summary, bool with_size) const {
    std::string text;
    if (summary.numel) {
      const Dtype* dtype = dtype_named(summary.dtype);
      const bool pairs = dtype != nullptr && dtype->family == Family::Float4;
      const uint64_t count = static_cast<uint64_t>(*summary.numel) * (pairs ? 2 : 1);
      const int64_t longest =
          summary.shape.empty() ? 1 : *std::max_element(summary.shape.begin(), summary.shape.end());
      if (count != static_cast<uint64_t>(longest)) text = "n=" + std::to_string(count);
    }
    if (summary.nnz) add_field(text, "nnz=" + std::to_string(*summary.nnz));
    if (with_size && summary.nbytes &&
        *summary.nbytes >= static_cast<uint64_t>(options_.show_mem_above)) {
      const std::string size =
          bytes_text(exact_bytes(*summary.nbytes, summary.numel, summary.element_size));
      add_field(text, text.empty() ? size : '(' + size + ')');
    }
    return text;
  }

  std::string gradient(const Summary& summary) const {
    switch (summary.grad_state) {
      case Summary::Grad::NotRequired:
        return "";
      case Summary::Grad::None:
        return "grad=" + muted("None");
      case Summary::Grad::NonLeaf:
        return "grad " + muted("(non-leaf)");
      case Summary::Grad::Present:
        break;
    }
    if (!summary.grad || !options_.verbose_grad) return "grad" + paint(theme_.gradient, "*");
    // Painted apart, because a flag's reset also ends the gradient's colour.
    return "grad=" + paint(theme_.gradient, "{ " + contents(*summary.grad, false)) +
           paint(theme_.gradient, " }");
  }

  std::string value_list(const Summary& summary) const {
    if (summary.values.empty()) return "";
    size_t next = 0;
    const std::string lists = join(summary.value_shapes, ", ", [&](const auto& shape) {
      return nested_list(summary.values, next, shape);
    });
    return summary.layout == "nested" ? '[' + lists + ']' : lists;
  }

  std::string nested_list(const std::vector<Value>& values, size_t& next,
                          const std::vector<int64_t>& shape) const {
    if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return "[]";
    std::vector<int64_t> index(shape.size());
    std::string text(shape.size(), '[');
    while (next < values.size()) {
      text += number_(values[next++]);
      size_t open = shape.size();
      for (; open > 0 && ++index[open - 1] == shape[open - 1]; --open) index[open - 1] = 0;
      text.append(shape.size() - open, ']');
      if (open == 0) break;
      text.append(", ").append(shape.size() - open, '[');
    }
    return text;
  }

  void add_slices(std::string& text, const Summary& summary, size_t level) const {
    const auto new_line = [&] {
      text.append("\n").append(level * static_cast<size_t>(std::max(options_.indent, 0)), ' ');
    };
    for (const Summary& slice : summary.slices) {
      new_line();
      text += line(slice, false);
      add_slices(text, slice, level + 1);
    }
    if (summary.omitted_slices == 0) return;
    new_line();
    text += "...";
  }

  const Options& options_;
  const Theme& theme_;
  NumberWriter number_;
};

LOVELY_END_DETAIL
