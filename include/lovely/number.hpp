// One real value of any dtype, held without loss.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lovely/version.hpp"

namespace lovely {

/// A bool, a 64-bit integer or a double. A double alone would round integers past 2^53.
class Number {
 public:
  enum class Kind { Bool, Signed, Unsigned, Float };

  /// The floating-point zero.
  Number() = default;

  /// Holds `value` under the kind of its type.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  explicit Number(T value);

  /// Which type holds the value exactly.
  [[nodiscard]] Kind kind() const { return kind_; }

  /// The value, converted as by `static_cast<T>`.
  template <class T>
  [[nodiscard]] T as() const;

  /// Compares the values exactly, whatever their kinds. NaN equals nothing.
  friend bool operator==(Number a, Number b) { return a.equals(b); }
  /// The opposite of `==`.
  friend bool operator!=(Number a, Number b) { return !(a == b); }

 private:
  bool equals(Number other) const;

  Kind kind_ = Kind::Float;
  uint64_t bits_ = 0;
};

}  // namespace lovely

#include "lovely/detail/numeric/number-inl.hpp"
