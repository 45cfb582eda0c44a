// The definitions of what lovely/summarize.hpp declares.
#pragma once

#include <memory>
#include <utility>

#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/repr.hpp"
#include "lovely/summarize.hpp"

namespace lovely {

LOVELY_API Summary summarize(const at::Tensor& t) { return summarize(t, default_options()); }

LOVELY_API Summary summarize(const at::Tensor& t, const Options& options) {
  detail::check_options("summarize", options);
  const bool with_values = !options.plain;
  detail::Reach reach = detail::kAutograd;
  if (with_values) reach |= detail::kValues | (options.verbose_grad ? detail::kGradient : 0);
  Summary summary = detail::inspect(t, reach, [&](detail::Subject& subject) {
    return detail::summary_of(std::move(subject), options, with_values ? options.depth : 0);
  });
  if (options.plain || options.verbose) summary.repr = repr(t, options.print);
  return summary;
}

LOVELY_API Options default_options() {
  if (const Options* scoped = detail::scoped_options()) return *scoped;
  std::shared_ptr<const Options> options;
  {
    const detail::ProcessLock lock;
    options = detail::process_options();
  }
  return options ? *options : Options();
}

LOVELY_API void set_default_options(Options options) {
  detail::check_options("set_default_options", options);
  auto replacement = std::make_shared<const Options>(std::move(options));
  const detail::ProcessLock lock;
  detail::process_options().swap(replacement);  // The old ones are destroyed after the lock is.
}

LOVELY_API OptionsGuard::OptionsGuard(Options options)
    : options_(std::move(options)), outer_(detail::scoped_options()) {
  detail::check_options("OptionsGuard", options_);
  detail::scoped_options() = &options_;
}

LOVELY_API OptionsGuard::~OptionsGuard() { detail::scoped_options() = outer_; }

}  // namespace lovely
