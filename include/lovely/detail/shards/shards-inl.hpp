// The definitions of what lovely/shards.hpp declares.
#pragma once

#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/shards/exchange.hpp"
#include "lovely/options.hpp"
#include "lovely/shards.hpp"

namespace lovely {

LOVELY_API ShardSummary detail::summarize_ranks(const at::Tensor& local, const Ranks& ranks,
                                                const Options& options) {
  check_options("summarize_shards", options);
  return inspect(local, kValues | kAutograd,
                 [&](Subject& subject) { return ShardExchange(subject, ranks, options).run(); });
}

}  // namespace lovely
