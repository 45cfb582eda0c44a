// One real value of any dtype, held without loss.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace lovely {

/// A bool, a 64-bit integer or a double. A double alone would round integers past 2^53.
class Number {
 public:
  enum class Kind { Bool, Signed, Unsigned, Float };

  /// The floating-point zero.
  Number() = default;

  /// Holds `value` under the kind of its type.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  explicit Number(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      const auto wide = static_cast<double>(value);
      std::memcpy(&bits_, &wide, sizeof bits_);
    } else if constexpr (std::is_signed_v<T>) {
      kind_ = Kind::Signed;
      bits_ = static_cast<uint64_t>(static_cast<int64_t>(value));
    } else {
      kind_ = std::is_same_v<T, bool> ? Kind::Bool : Kind::Unsigned;
      bits_ = value;
    }
  }

  /// Which type holds the value exactly.
  Kind kind() const { return kind_; }

  /// The value, converted as by `static_cast<T>`.
  template <class T>
  T as() const {
    if (kind_ == Kind::Signed) return static_cast<T>(static_cast<int64_t>(bits_));
    if (kind_ != Kind::Float) return static_cast<T>(bits_);
    double value = 0;
    std::memcpy(&value, &bits_, sizeof value);
    return static_cast<T>(value);
  }

  /// Compares the values exactly, whatever their kinds. NaN equals nothing.
  friend bool operator==(Number a, Number b) {
    if (a.kind_ == Kind::Float && b.kind_ == Kind::Float) {
      const bool is_nan = a.bits_ << 1U > uint64_t{0x7ff} << 53U;
      return a.bits_ == b.bits_ ? !is_nan : (a.bits_ | b.bits_) << 1U == 0;
    }
    __extension__ using Wide = __int128;
    return Number(a.as<double>()) == Number(b.as<double>()) && a.as<Wide>() == b.as<Wide>();
  }
  /// The opposite of `==`.
  friend bool operator!=(Number a, Number b) { return !(a == b); }

 private:
  Kind kind_ = Kind::Float;
  uint64_t bits_ = 0;
};

}  // namespace lovely
