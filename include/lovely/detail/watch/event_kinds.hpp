// The names of the kinds of event, in the logs.
#pragma once

#include <array>

namespace lovely::detail {

inline constexpr std::array kEventKinds{"not_finite", "explosion",   "vanishing",
                                        "dead_units", "no_gradient", "unchanged",
                                        "rising",     "stalled",     "graph_grows"};

}  // namespace lovely::detail
