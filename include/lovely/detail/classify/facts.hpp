// What is known about a tensor without reading a value.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// How a tensor holds its values, which decides how they are read.
enum class Kind { Dense, Zeros, Quantized, Sparse, Mkldnn, Nested, Unknown };

using State = Summary::State;

/// A field stays empty if the tensor lacks it, or failed before it was asked.
struct Facts {
  State state = State::Undefined;
  /// Why the state is Unreadable.
  std::string reason;
  Kind kind = Kind::Unknown;
  const Dtype* dtype = nullptr;
  int element_size = 0;
  std::optional<c10::Device> device;
  /// A nested tensor has none of its own.
  std::optional<c10::Layout> layout;
  /// Some of the first dimensions are batches that vmap hid.
  bool batched = false;
  /// These mean what they do in a Summary.
  std::vector<int64_t> shape;
  std::vector<std::string> names;
  std::optional<int64_t> numel;
  std::optional<int64_t> nnz;
  std::optional<uint64_t> nbytes;

  bool has_shape() const { return numel || !shape.empty(); }
  bool has_values() const { return state == State::Readable || state == State::Empty; }
  bool is_strided() const { return layout == c10::kStrided; }
  bool is_complex() const { return dtype != nullptr && dtype->family == Family::Complex; }

  /// Also true for an empty one, whose state is Empty.
  bool is_meta() const { return device && device->is_meta(); }

  /// Sets the count, and the bytes that it would take in a dense tensor.
  void set_count(int64_t count) {
    const int packed = dtype->elements_per_byte();
    numel = count;
    nbytes = saturating_bytes(count / packed + (count % packed != 0 ? 1 : 0), element_size);
  }

  /// Sets the count as well, unless a size is variable.
  void set_shape(std::vector<int64_t> sizes) {
    shape = std::move(sizes);
    if (std::find(shape.begin(), shape.end(), kVariableSize) == shape.end()) {
      set_count(count_of(shape));
    }
  }

  void mark_unreadable(std::string why) {
    state = State::Unreadable;
    reason = std::move(why);
  }
};

struct Classified {
  Facts facts;
  /// The tensor without its wrappers.
  at::Tensor tensor;
};

/// Runs `step`. If that throws, the facts found so far stay, and say why the tensor is unreadable.
template <class Step>
bool attempt(Facts& facts, Step step) {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    facts.mark_unreadable(cause_of(error));
    clear_python_error(error);
    return false;
  }
}

/// For public functions that cannot do without the values.
inline void require_values(const char* function, const Facts& facts) {
  LOVELY_ENSURE_VALUE(
      facts.has_values(), "lovely::", function, ": the tensor must have values to read, but it is ",
      facts.state == State::Undefined ? "undefined"
      : facts.state == State::Meta    ? "on the meta device"
      : facts.state == State::Opaque  ? concat("of the opaque dtype ", facts.dtype->name)
                                      : "unreadable: " + facts.reason);
}

LOVELY_END_DETAIL
