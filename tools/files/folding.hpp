// Gives the same tensor of many numbered layers one row, as "h.{0-11}.attn.weight".
#pragma once

#include <algorithm>
#include <cstdint>
#include <lovely/detail/format/summary_queries.hpp>
#include <lovely/detail/table/alarm.hpp>
#include <lovely/table.hpp>
#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace lovely::command {

/// A name, cut around a part that is a number.
struct NumberedName {
  std::string before;
  int64_t number;
  std::string after;
};

/// Empty unless the dotted part with that index is a plain number.
inline std::optional<NumberedName> numbered_at(const std::string& name, size_t part) {
  size_t start = 0;
  for (; part > 0; --part) {
    start = name.find('.', start) + 1;
    if (start == 0) return std::nullopt;
  }
  const std::string digits = name.substr(start, name.find('.', start) - start);
  if (digits.empty() || digits.size() > 9 ||
      digits.find_first_not_of("0123456789") != std::string::npos ||
      (digits[0] == '0' && digits.size() > 1))
    return std::nullopt;
  return NumberedName{name.substr(0, start), std::stoll(digits),
                      name.substr(start + digits.size())};
}

/// As in "{0-4,6,8-11}".
inline std::string ranges_text(std::vector<int64_t> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += (first == 0 ? "" : ",") + std::to_string(numbers[first]) +
            (last > first ? '-' + std::to_string(numbers[last]) : "");
  }
  return '{' + text + '}';
}

/// A folded row has the statistics of all its tensors together. A row that is broken, all zeros or
/// tied keeps its place.
inline std::vector<Table::Row> folded_at(std::vector<Table::Row> rows, size_t part) {
  constexpr size_t kFewest = 3;
  struct Group {
    std::vector<size_t> rows;
    std::vector<int64_t> numbers;
  };
  std::map<std::tuple<std::string, std::string, std::vector<int64_t>, std::string, std::string>,
           Group>
      groups;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Summary& summary = rows[i].summary;
    const std::optional<NumberedName> name = numbered_at(rows[i].name, part);
    if (!name || !summary.stats || !rows[i].tied_to.empty() ||
        detail::alarm_of(summary, false) != detail::Alarm::None)
      continue;
    Group& group =
        groups[{name->before, name->after, summary.shape, summary.dtype, summary.layout}];
    group.rows.push_back(i);
    group.numbers.push_back(name->number);
  }
  std::vector<bool> is_folded(rows.size());
  for (const auto& [key, group] : groups) {
    if (group.rows.size() < kFewest) continue;
    Table::Row& first = rows[group.rows[0]];
    first.name = std::get<0>(key) + ranges_text(group.numbers) + std::get<1>(key);
    for (size_t i = 1; i < group.rows.size(); ++i) {
      first.summary.stats =
          merge(first.summary.stats.value(), rows[group.rows[i]].summary.stats.value());
      is_folded[group.rows[i]] = true;
    }
  }
  std::vector<Table::Row> kept;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!is_folded[i]) kept.push_back(std::move(rows[i]));
  }
  return kept;
}

/// Inner numbers, such as those of experts, fold first.
inline void fold_layers(Table& table) {
  constexpr size_t kDeepest = 16;
  for (size_t part = kDeepest; part-- > 0;) table.rows = folded_at(std::move(table.rows), part);
}

}  // namespace lovely::command
