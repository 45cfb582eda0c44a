// A tensor in one line, and the options that shape it.
#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/format/ansi.hpp"
#include "lovely/format/json.hpp"
#include "lovely/format/output.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// Describes any tensor, under the default options.
///
///     std::cout << lovely::summarize(at::arange(100)) << '\n';
///     // tensor[100] i64 x∈[0 |██████████| 99] μ=49.500 σ=29.011
///
/// No tensor makes it throw, warn or crash: what cannot be read is said in the summary. It changes
/// nothing, and may run on any number of threads. It reads the stored elements at most twice, on
/// their own device, and waits for that device. Deterministic, whatever the number of threads.
[[nodiscard]] LOVELY_API Summary summarize(const at::Tensor& t);

/// The same under `options`. Throws c10::Error if one is out of range.
[[nodiscard]] LOVELY_API Summary summarize(const at::Tensor& t, const Options& options);

/// What `summarize(t)` uses on this thread: the innermost OptionsGuard's, else the process's.
[[nodiscard]] LOVELY_API Options default_options();

/// The options in force, or `base`, with one of them changed.
///
///     lovely::summarize(t, lovely::options_with(&lovely::Options::depth, 1));
template <class Field>
[[nodiscard]] Options options_with(Field Options::*option, std::common_type_t<Field> value,
                                   Options base = default_options()) {
  base.*option = std::move(value);
  return base;
}

/// Sets the options of the process, for all threads. Throws c10::Error if one is out of range.
LOVELY_API void set_default_options(Options options);

/// Sets the default options of this thread until the end of the scope. Guards nest.
///
///     lovely::OptionsGuard guard({.precision = 6});
class OptionsGuard {
 public:
  /// Throws c10::Error if an option is out of range.
  [[nodiscard]] LOVELY_API explicit OptionsGuard(Options options);
  LOVELY_API ~OptionsGuard();
  OptionsGuard(const OptionsGuard&) = delete;
  OptionsGuard& operator=(const OptionsGuard&) = delete;

 private:
  Options options_;
  const Options* outer_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/summarize/summarize-inl.hpp"
#endif
