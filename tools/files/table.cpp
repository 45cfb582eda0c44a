// `lovely FILE...`
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <lovely/detail/format/json_writer.hpp>
#include <lovely/detail/format/report.hpp>
#include <lovely/table.hpp>

#include "folding.hpp"
#include "jobs.hpp"
#include "progress.hpp"

namespace lovely::command {
namespace {

/// Says on standard error why, if it is not kFine.
int status_of(const Table& table, const TensorFile& file, const std::string& path,
              const Request& request) {
  const std::string in_file = " in " + detail::quoted_path(std::filesystem::path(path));
  std::vector<std::string> bad;
  for (const Table::Row& row : table.rows) {
    if (row.summary.state == Summary::State::Unreadable)
      return complain("cannot read " + detail::quoted_text(row.name) + in_file + ": " +
                      row.summary.reason);
    if ((request.table.fails_on_nan && detail::has_nan(row.summary)) ||
        (request.table.fails_on_inf && detail::has_inf(row.summary)))
      bad.push_back(row.name);
  }
  for (const auto& [name, value] : file.metadata) {
    const c10::complex<double> z =
        value.isComplexDouble() ? value.toComplexDouble()
                                : c10::complex<double>(value.isDouble() ? value.toDouble() : 0);
    if ((request.table.fails_on_nan && (std::isnan(z.real()) || std::isnan(z.imag()))) ||
        (request.table.fails_on_inf && (std::isinf(z.real()) || std::isinf(z.imag()))))
      bad.push_back(name);
  }
  if (!bad.empty())
    return complain("not finite" + in_file + ": " + detail::first_few(bad, detail::quoted_text)),
           kDiffers;
  if (!request.table.fails_on_nan && !request.table.fails_on_inf) return kFine;
  for (const Table::Row& row : table.rows) {
    if (!row.summary.stats)
      return complain("cannot check " + detail::quoted_text(row.name) + in_file +
                      ": it has no values; --exclude passes over it");
  }
  if (!file.skipped.empty())
    return complain("cannot check " + detail::quoted_text(file.skipped[0].name) + in_file + ": " +
                    file.skipped[0].reason + "; --exclude passes over it");
  return kFine;
}

int print_table(const std::string& path, const Request& request) {
  const TensorFile file = open_selected(path, request.selection,
                                        request.table.keeps_order ? Order::Saved : Order::Natural);
  require_a_match(file, path, request.selection);
  if (request.table.lists) return print_of_file(file, path, request.as_json), kFine;
  TableOptions options;
  options.max_rows = INT64_MAX;
  const Table whole = [&] {
    const Progress progress({&file});
    return table(file, options);
  }();
  Table shown = whole;
  const std::optional<detail::TerminalSize> terminal = detail::terminal_size(std::cout);
  if (request.table.folds.value_or(!request.as_json && terminal &&
                                   static_cast<int>(whole.rows.size()) + 3 > terminal->rows))
    fold_layers(shown);
  print_of_file(shown, path, request.as_json);
  if (shown.rows.size() < whole.rows.size() && !request.as_json)
    std::cout << "A name with {} stands for several tensors, and has the statistics of them all; "
                 "--no-fold shows each.\n";
  return status_of(whole, file, path, request);
}

}  // namespace

int print_tables(const Request& request) {
  std::vector<std::string> paths;
  std::vector<std::string> in_folders;
  for (const std::string& path : request.paths) {
    for (const std::string& file : files_behind(path)) {
      paths.push_back(file);
      // One who names a shard wants only that one.
      if (file != path) in_folders.push_back(file);
    }
  }
  const int status =
      for_each_file(paths, !request.as_json && (paths.size() > 1 || paths[0] != request.paths[0]),
                    [&](const std::string& path) { return print_table(path, request); });
  return std::max(status, complain_of_missing_shards(in_folders));
}

}  // namespace lovely::command
