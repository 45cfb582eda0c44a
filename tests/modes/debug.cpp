// Built header-only at -O0.
#include <ATen/ops/arange.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <lovely/lovely.hpp>

#include "modes/fast_math.hpp"

TEST_CASE("Files with different flags agree, and share the default options") {
  const at::Tensor t = at::arange(100000, at::kFloat).add(1e6);
  t[99999].fill_(NAN);
  t[0].fill_(-INFINITY);
  lovely::Options options;
  options.precision = 5;
  lovely::set_default_options(options);
  const std::string expected =
      "tensor[100000] 391 KiB x∈[1.00000e+06 |██████████| 1.10000e+06] μ=1.05000e+06 "
      "σ=2.88671e+04 -Inf! NaN!";
  CHECK(lovely::to_string(lovely::summarize(t)) == expected);
  CHECK(line_under_fast_math(t) == expected);

  options.precision = 0;
  const lovely::OptionsGuard guard(options);
  CHECK(line_under_fast_math(t[1]) == "tensor 1e+06");
}
