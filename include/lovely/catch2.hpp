// Catch2 support. Include it in every test file that has tensors in assertions.
#pragma once

#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers_templated.hpp>
#include <string>
#include <utility>

#include "lovely/compare.hpp"

namespace lovely {

/// Matches what `compare` finds close to a tensor, a container or a module, and fails with its
/// report.
///
///     CHECK_THAT(model->forward(x), lovely::IsCloseTo(expected, {.atol = 1e-4}));
template <class Expected>
class IsCloseTo : public Catch::Matchers::MatcherGenericBase {
 public:
  /// Keeps a copy of the handle or container.
  explicit IsCloseTo(Expected expected, Tolerance tolerance = {})
      : expected_(std::move(expected)), tolerance_(std::move(tolerance)) {}

  /// For Catch2.
  template <class Actual>
  bool match(const Actual& actual) const {
    const auto result = compare(actual, expected_, tolerance_);
    report_ = to_string(result);
    return static_cast<bool>(result);
  }

  /// For Catch2.
  std::string describe() const override { return "is close to what is expected\n" + report_; }

 private:
  Expected expected_;
  Tolerance tolerance_;
  mutable std::string report_;
};

}  // namespace lovely

/// Tensors in failed assertions print as summaries.
template <>
struct Catch::StringMaker<at::Tensor> {
  static std::string convert(const at::Tensor& t) {
    return lovely::to_string(lovely::summarize(t));
  }
};
