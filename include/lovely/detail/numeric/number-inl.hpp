// The definitions of what lovely/number.hpp declares.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lovely/number.hpp"

namespace lovely {

template <class T, class>
inline Number::Number(T value) {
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

template <class T>
inline T Number::as() const {
  if (kind_ == Kind::Signed) return static_cast<T>(static_cast<int64_t>(bits_));
  if (kind_ != Kind::Float) return static_cast<T>(bits_);
  double value = 0;
  std::memcpy(&value, &bits_, sizeof value);
  return static_cast<T>(value);
}

inline bool Number::equals(Number other) const {
  // Floats are compared by their bits, which the caller's -ffast-math cannot reinterpret. Shifting
  // left drops the sign.
  if (kind_ == Kind::Float && other.kind_ == Kind::Float) {
    const bool is_nan = bits_ << 1U > uint64_t{0x7ff} << 53U;
    return bits_ == other.bits_ ? !is_nan : (bits_ | other.bits_) << 1U == 0;
  }
  // Equal doubles rule out a fraction, and equal integers rule out a rounded large one.
  __extension__ using Wide = __int128;
  return Number(as<double>()) == Number(other.as<double>()) && as<Wide>() == other.as<Wide>();
}

}  // namespace lovely
