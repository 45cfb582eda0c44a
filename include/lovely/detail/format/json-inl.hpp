// The definitions of what lovely/format/json.hpp declares.
#pragma once

#include <string>

#include "lovely/detail/format/summary_json.hpp"
#include "lovely/format/json.hpp"

namespace lovely {

LOVELY_API std::string to_json(const Summary& summary) { return detail::json(summary).text; }

LOVELY_API std::string to_json(const Stats& stats) { return detail::json(stats).text; }

}  // namespace lovely
