// NumPy's arrays: the .npy format, and the dtypes that pickles name in the same way.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/dtype_names.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/file_storage.hpp"
#include "lovely/detail/load/tensors.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct ArrayLayout {
  /// Such as "<f4".
  std::string descr;
  bool is_fortran_order = false;
  std::vector<int64_t> shape;
};

inline c10::ScalarType numpy_scalar_type(std::string_view descr) {
  const std::string_view code =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const std::string_view name = translate_dtype(code, &FileDtype::numpy, &FileDtype::torch);
  if (const auto type = scalar_type_named(name)) return *type;
  if (!name.empty())
    throw Unsupported("an array of " + std::string(name) + ", which this LibTorch lacks");
  if (code.substr(0, 1) == "O") throw Unsupported("an array of Python objects");
  throw Unsupported("an array of the dtype " + quoted_text(descr) + ", which no tensor has");
}

inline at::Tensor numpy_tensor(const ArrayLayout& layout, const Bytes& data) {
  const c10::ScalarType type = numpy_scalar_type(layout.descr);
  View view = row_major(layout.shape);
  if (layout.is_fortran_order) {
    const std::vector<int64_t> reversed =
        row_major({layout.shape.rbegin(), layout.shape.rend()}).strides;
    view.strides.assign(reversed.rbegin(), reversed.rend());
  }
  const size_t size = c10::elementSize(type);
  const Bytes used =
      data.slice(0, static_cast<uint64_t>(checked_count(layout.shape)) * size, "an array's data");
  return checked_tensor(storage_over(used, layout.descr[0] == '>' ? swapped_width_of(type) : 1),
                        type, view);
}

/// Reads the one Python literal that a header can be: a dict with three keys, in any order.
class NpyHeaderReader {
 public:
  explicit NpyHeaderReader(std::string_view text) : rest_(text) {}

  ArrayLayout read() {
    std::optional<std::string> descr;
    std::optional<bool> is_fortran_order;
    std::optional<std::vector<int64_t>> shape;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw Unsupported("an array of records");
        descr = string();
      } else if (key == "fortran_order") {
        is_fortran_order = take("True");
        if (!*is_fortran_order) expect("False");
      } else if (key == "shape") {
        shape = sizes();
      } else {
        refuse("its .npy header has the unknown key " + quoted_text(key));
      }
      take(",");
    }
    if (!descr || !is_fortran_order || !shape)
      refuse("its .npy header lacks descr, fortran_order or shape");
    return {*descr, *is_fortran_order, *shape};
  }

 private:
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (rest_.substr(0, token.size()) != token) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void fail() const { refuse("its .npy header is damaged at " + quoted_text(rest_)); }

  void expect(std::string_view token) {
    if (!take(token)) fail();
  }

  std::string_view string() {
    const bool is_double_quoted = take("\"");
    if (!is_double_quoted) expect("'");
    const size_t end = rest_.find(is_double_quoted ? '"' : '\'');
    if (end == std::string_view::npos) fail();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::vector<int64_t> sizes() {
    std::vector<int64_t> all;
    expect("(");
    while (!take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), all.emplace_back());
      if (error != std::errc() || all.size() > kMostDimensions) fail();
      rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
      take("L");  // Python 2 marks long integers so.
      take(",");
    }
    return all;
  }

  std::string_view rest_;
};

/// `file` starts with kNpyMagic. Bytes after the array are listed under `name`.
inline at::Tensor read_npy(const Bytes& file, const std::string& name, Collector& collector) {
  const auto version = file.number_at<uint8_t>(6, "the version");
  if (version < 1 || version > 3)
    refuse("it is of the unknown .npy version " + std::to_string(version));
  const size_t start = version == 1 ? 10 : 12;
  const size_t length = version == 1 ? file.number_at<uint16_t>(8, "the header")
                                     : file.number_at<uint32_t>(8, "the header");
  const std::string header = file.slice(start, length, "the header").peek(length);
  const ArrayLayout layout = NpyHeaderReader(header).read();
  const Bytes data = file.from(start + length);
  at::Tensor t = numpy_tensor(layout, data);
  collector.skip_rest(name, data.size - t.nbytes());
  return t;
}

LOVELY_END_DETAIL
