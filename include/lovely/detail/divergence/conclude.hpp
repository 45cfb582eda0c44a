// The part of a report that follows from its rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

using Status = Divergence::Status;

/// `references` are those of the rows. Returns the place of the first row that departs.
inline std::optional<size_t> conclude(Divergence& report,
                                      const std::vector<const Reference*>& references) {
  bool has_layer = false;
  for (size_t i = 0; i < report.rows.size(); ++i) {
    const Divergence::Row& row = report.rows[i];
    const Reference& reference = *references[i];
    if (row.status == Status::Departs) {
      report.first = row.name;
      report.is_input = reference.is_input();
      report.expected = reference.summary;
      return i;
    }
    if (row.status != Status::Matches) continue;
    report.last_good = row.name;
    report.could_hide = std::max(report.could_hide, row.limit);
    has_layer |= !reference.is_input() && !reference.repeats;
    if (has_nan(reference.summary) && report.hints.empty())
      report.hints.push_back("both sides have NaN from " + row.name + " on");
  }
  if (!has_layer)
    report.problem =
        report.rows.empty() ? "the reference has no tensor to match" : "no layer was matched";
  return std::nullopt;
}

LOVELY_END_DETAIL
