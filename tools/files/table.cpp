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

/// A folder that is one model stands for itself, and any other for the files and models in it.
std::vector<std::string> files_behind(const std::string& path) {
  namespace fs = std::filesystem;
  const auto is_model = [](const fs::path& folder) {
    std::error_code unknown;
    for (const auto& entry : fs::directory_iterator(folder, unknown)) {
      const std::string name = entry.path().filename();
      if (name == ".metadata" || name == "pytorch_model.bin" || name == "model.safetensors" ||
          detail::ends_with(name, ".distcp") || detail::ends_with(name, ".index.json") ||
          name.find("-of-0") != std::string::npos)
        return true;
    }
    return false;
  };
  std::error_code unknown;
  if (is_model(path)) return {path};
  const std::set<fs::path> endings{".safetensors", ".pt",  ".pth", ".pt2",
                                   ".ckpt",        ".bin", ".npy", ".npz"};
  std::vector<std::string> files;
  for (const auto& entry : fs::directory_iterator(path, unknown)) {
    if (entry.path().filename().native()[0] != '.' &&
        (entry.is_directory(unknown) ? is_model(entry)
                                     : endings.count(entry.path().extension()) > 0))
      files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end(), is_naturally_before);
  return files.empty() ? std::vector{path} : files;
}

/// The JSON names its file, so that the lines of several can be told apart.
template <class Result>
void print_of_file(const Result& result, const std::string& path, bool as_json) {
  if (!as_json) return print(result, false);
  std::cout << "{\"file\":" << detail::Json(path).text << ',' << to_json(result).substr(1)
            << std::endl;
}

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
    if (value.isDouble() && ((request.table.fails_on_nan && std::isnan(value.toDouble())) ||
                             (request.table.fails_on_inf && std::isinf(value.toDouble()))))
      bad.push_back(name);
  }
  if (!bad.empty())
    return complain("not finite" + in_file + ": " + detail::first_few(bad, detail::quoted_text)),
           kDiffers;
  if ((request.table.fails_on_nan || request.table.fails_on_inf) && !file.skipped.empty())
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
  for (const std::string& path : request.paths) {
    for (std::string& file : files_behind(path)) paths.push_back(std::move(file));
  }
  int status = kFine;
  for (const std::string& path : paths) {
    if (!request.as_json && (paths.size() > 1 || path != request.paths[0]))
      std::cout << (&path == paths.data() ? "" : "\n") << detail::printable(path, false) << ":\n";
    try {
      status = std::max(status, print_table(path, request));
    } catch (const c10::Error& error) {
      status = complain(error.msg());
    } catch (const std::runtime_error& error) {
      status = complain(error.what());
    }
  }
  return status;
}

}  // namespace lovely::command
