// Everything that is known about a tensor, as a plain value. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lovely/number.hpp"
#include "lovely/options.hpp"
#include "lovely/stats.hpp"

namespace lovely {

/// In a shape, a dimension without one size: ragged or symbolic. It prints as `*`.
inline constexpr int64_t kVariableSize = -1;

/// One element of a tensor.
struct Value {
  Number real;
  std::optional<double> imag = std::nullopt;
};

/// What `summarize` returns and formatters receive. It holds no tensor and keeps no memory alive.
struct Summary {
  enum class State {
    /// There are values, and they can be read.
    Readable,
    Undefined,
    Empty,
    Meta,
    /// The dtype has no numeric meaning.
    Opaque,
    /// `reason` says why.
    Unreadable,
  };

  enum class Grad {
    NotRequired,
    /// A leaf, or a tensor that retains its gradient, has none yet.
    None,
    Present,
    NonLeaf,
  };

  State state = State::Undefined;
  std::string reason;

  std::vector<int64_t> shape;
  /// One for each dimension, "" where it has none; empty if none has.
  std::vector<std::string> names;
  /// As PyTorch names it: "float32".
  std::string dtype;
  /// "strided", "sparse_coo", "sparse_csr", ..., "mkldnn" or "nested".
  std::string layout;
  std::string device;
  /// Seen inside vmap: the shape and the statistics cover the whole batch, which comes first.
  bool batched = false;
  /// Empty where it is symbolic or cannot be had.
  std::optional<int64_t> numel;
  /// Stored values of a sparse tensor, as LibTorch counts them.
  std::optional<int64_t> nnz;
  /// Bytes of the elements; for a sparse tensor, the bytes held. Saturates at 2^64 - 1.
  std::optional<uint64_t> nbytes;
  int element_size = 0;

  /// Present when Readable or Empty, unless `plain` made it needless.
  std::optional<Stats> stats;
  /// What computed them: "cpu", "aten" or "cuda"; and why, unless it was the device's fastest.
  std::string reducer;
  std::string reducer_reason;
  /// The dtype is complex, and `stats` describes |x|.
  bool is_complex = false;
  /// All values in row-major order, if there are 1 to 10.
  std::vector<Value> values;
  /// How `values` nest: one shape, or one for each component of a nested tensor.
  std::vector<std::vector<int64_t>> value_shapes;
  /// The text of `repr`, with the option `verbose` or `plain`.
  std::string repr;

  Grad grad_state = Grad::NotRequired;
  /// The gradient, if Present and the option `verbose_grad` is on.
  std::shared_ptr<const Summary> grad;
  std::string grad_fn;

  /// The first slices along the first dimension, with the option `depth`.
  std::vector<Summary> slices;
  int64_t omitted_slices = 0;

  /// The options it was made with, which also say how to print it.
  Options options;
};

}  // namespace lovely
