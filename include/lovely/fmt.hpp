// Lets fmt print a tensor as its summary. It is opt-in, because many projects have a formatter of
// their own for tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/summarize.hpp"

/// Takes `[[fill]align][width][.precision][e|f]`. The precision is the option of that name, and may
/// be an argument, as in `{:.{}}`. `e` and `f` force scientific notation on and off. All other
/// options are those in force.
///
///     fmt::print("{:.5}\n", at::arange(3.0));
///     // tensor[3] x∈[0., 2.00000] μ=1.00000 σ=1.00000 [0., 1.00000, 2.00000]
template <>
struct fmt::formatter<at::Tensor> : lovely::detail::FormatSpec<lovely::detail::FmtLibrary> {
  template <class Context>
  auto format(const at::Tensor& t, Context& context) const {
    const lovely::Options options = applied_to(lovely::default_options(), context);
    return write(to_string(lovely::summarize(t, options)), context);
  }
};
