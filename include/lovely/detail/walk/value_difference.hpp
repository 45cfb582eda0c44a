// Whether two plain values are the same.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/walk/join.hpp"
#include "lovely/detail/walk/plain_json.hpp"

LOVELY_BEGIN_DETAIL

/// For floats. The default lets a float be close to the double that it was rounded from.
struct ValueTolerance {
  double rtol = 1e-7;
  double atol = 0;
  bool equal_nan = false;
};

/// The number in a tensor of one element, or else words that say why it has none.
inline c10::IValue unboxed(const c10::IValue& value) {
  if (!value.isTensor()) return value;
  return inspect(value.toTensor(), kValues, [](Subject& subject) {
    c10::IValue number;
    const auto take = [&](const Value& x) {
      const auto real = x.real.as<double>();
      number = x.imag ? c10::IValue(c10::complex<double>(real, *x.imag))
               : x.real.kind() == Number::Kind::Float ? c10::IValue(real)
                                                      : c10::IValue(x.real.as<int64_t>());
    };
    if (subject.source) attempt(subject.facts, [&] { subject.source->for_each_value(take); });
    return number.isNone() ? c10::IValue("a tensor that cannot be read") : number;
  });
}

inline bool are_close(const c10::Scalar& actual, const c10::Scalar& expected,
                      const ValueTolerance& tolerance) {
  if (actual.isIntegral(true) && expected.isIntegral(true))
    return actual.toLong() == expected.toLong();
  const c10::complex<double> a = actual.toComplexDouble();
  const c10::complex<double> b = expected.toComplexDouble();
  const auto has_nan = [](c10::complex<double> z) { return is_nan(z.real()) || is_nan(z.imag()); };
  if (has_nan(a) || has_nan(b)) return tolerance.equal_nan && has_nan(a) && has_nan(b);
  if (a.real() == b.real() && a.imag() == b.imag()) return true;
  const double error = complex_magnitude(a.real() - b.real(), a.imag() - b.imag());
  // A count must be exact, also where Python keeps it in a float.
  return is_finite(error) && !actual.isIntegral(true) && !expected.isIntegral(true) &&
         error <= tolerance.atol + tolerance.rtol * complex_magnitude(b.real(), b.imag());
}

inline bool is_optimizer_step(const std::string& name) {
  return ends_with(name, ".step") && name.find("state.") != std::string::npos;
}

/// Python keeps an optimizer's steps in tensors, and on request its learning rate too.
inline std::optional<Join::ValuePair> as_optimizer_numbers(const Join::TensorPair& pair) {
  const std::string& name = pair.expected->name;
  const auto is_number = [](const NamedTensor* named) {
    return named->tensor.defined() && named->tensor.numel() == 1 && !named->number;
  };
  const bool is_setting = is_optimizer_setting(name) && name.find(".params.") == std::string::npos;
  if ((!is_setting && !is_optimizer_step(name)) || !is_number(pair.actual) ||
      !is_number(pair.expected))
    return std::nullopt;
  return Join::ValuePair{name, pair.actual->tensor, pair.expected->tensor};
}

/// As in "3, not 4"; empty if they are close. A tolerance that suits the tensors would hide any
/// learning rate, so an optimizer's settings always get the default.
inline std::optional<std::string> difference_of(const Join::ValuePair& pair,
                                                const ValueTolerance& tolerance = {}) {
  const c10::IValue actual = unboxed(pair.actual);
  const c10::IValue expected = unboxed(pair.expected);
  const bool is_same = actual.isScalar() && expected.isScalar()
                           ? are_close(actual.toScalar(), expected.toScalar(),
                                       is_optimizer_step(pair.name)      ? ValueTolerance{0}
                                       : is_optimizer_setting(pair.name) ? ValueTolerance()
                                                                         : tolerance)
                       : actual.isString() && expected.isString()
                           ? actual.toStringRef() == expected.toStringRef()
                           : actual.isNone() && expected.isNone();
  if (is_same && !(pair.actual.isTensor() && actual.isString())) return std::nullopt;
  const auto text = [](const c10::IValue& x) { return shortened(plain_json(x).text, 80, true); };
  return text(actual) + ", not " + text(expected);
}

LOVELY_END_DETAIL
