// The definitions behind the macros of lovely/check.hpp.
#pragma once

#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "lovely/check.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"

LOVELY_BEGIN_DETAIL

[[noreturn]] inline void fail_check(const CheckSite& site, const std::string& rule,
                                    const at::Tensor& t) {
  Options options = default_options();
  options.show_counts = true;
  options.color = options.plain = false;
  const std::string_view path = site.file;
  throw c10::ValueError(
      {site.function, site.file, site.line},
      fmt::format("{}:{}: {} must {}, but is {}", path.substr(path.rfind('/') + 1), site.line,
                  site.expression, rule, to_string(summarize(t, options))));
}

inline bool fits(c10::IntArrayRef sizes, c10::IntArrayRef expected) {
  return std::equal(sizes.begin(), sizes.end(), expected.begin(), expected.end(),
                    [](int64_t size, int64_t wanted) { return wanted == -1 || size == wanted; });
}

/// A ragged or symbolic size fits only -1. Inside vmap, the shape is that of one sample.
inline bool has_sizes(const at::Tensor& t, c10::IntArrayRef expected) {
  return inspect(t, kFactsOnly, [&](const Subject& subject) {
    const c10::IntArrayRef shape = subject.facts.shape;
    return subject.facts.has_shape() &&
           fits(shape.slice(std::min(subject.batch_dims.size(), shape.size())), expected);
  });
}

LOVELY_END_DETAIL

namespace lovely::detail {

LOVELY_API void check_finite(const CheckSite& site, const at::Tensor& t) {
  Options one_read;
  one_read.show_histogram = one_read.verbose_grad = false;
  one_read.cuda_kernel = default_options().cuda_kernel;
  const Summary summary = summarize(t, one_read);
  if (!summary.stats) fail_check(site, "have values that can be checked", t);
  if (has_nan_or_inf(summary)) fail_check(site, "be finite", t);
}

LOVELY_API void check_shape(const CheckSite& site, const at::Tensor& t, c10::IntArrayRef expected) {
  for (const int64_t size : expected) {
    LOVELY_ENSURE_VALUE(size >= -1, "LOVELY_CHECK_SHAPE: each size must be at least -1, but got ",
                        expected);
  }
  if (!has_sizes(t, expected)) fail_check(site, concat("have the shape ", expected), t);
}

LOVELY_API void check_shape(const CheckSite& site, const at::Tensor& t,
                            std::initializer_list<ExpectedSize> expected) {
  c10::SmallVector<int64_t, 8> sizes;
  for (const ExpectedSize size : expected) sizes.push_back(size.value);
  check_shape(site, t, c10::IntArrayRef(sizes));
}

}  // namespace lovely::detail
