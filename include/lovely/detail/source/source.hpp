// The readable view of a tensor, whatever its kind.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// Receives a dense, non-empty tensor of a real or complex dtype, each of whose elements stands for
/// `repeats` logical values. Only a complex one can carry a negative or conjugate bit.
using PartVisitor = std::function<void(const at::Tensor& part, int64_t repeats)>;

/// Values that follow from stored bytes alone, so that counting the bytes is enough.
struct ByteCode {
  at::Tensor bytes;
  /// Row b has the values that the byte b stands for.
  at::Tensor values;
  /// Any values after the last whole byte.
  at::Tensor rest = {};
};

/// Valid only inside the `inspect` call that opened it. Any member may throw.
class Source {
 public:
  virtual ~Source() = default;

  /// Covers each logical value once, in no particular order, at the cost of what is stored.
  virtual void for_each_part(const PartVisitor& visit) const = 0;

  /// Whether `for_each_part` visits a single part, which is a view of the tensor.
  virtual bool is_one_part() const { return false; }

  /// Another way to the same values, for a source that is large enough to repay it.
  virtual std::optional<ByteCode> byte_code() const { return std::nullopt; }

  /// Every logical value on the host, in row-major order and the dtype's `value_encoding`.
  virtual void for_each_run(const RunVisitor& visit) const = 0;

  void for_each_value(const ValueVisitor& visit) const {
    for_each_run([&](Encoding encoding, const char* elements, size_t count) {
      decode_run(encoding, elements, count, visit);
    });
  }

  /// How the values nest; see Summary::value_shapes.
  virtual std::vector<std::vector<int64_t>> value_shapes() const = 0;

  /// One slice along the first dimension. `facts` describes it as far as the whole's shape tells,
  /// and is corrected here.
  virtual std::unique_ptr<Source> slice(int64_t index, Facts& facts) const = 0;
};

LOVELY_END_DETAIL
