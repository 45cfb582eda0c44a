// The subcommands that read files, and what they share. Each returns the exit status.
#pragma once

#include <filesystem>
#include <functional>
#include <iostream>
#include <lovely/detail/format/json_writer.hpp>
#include <lovely/load.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "../request.hpp"

namespace lovely::command {

int print_tables(const Request& request);
int show_tensor(const Request& request);
int print_diff(const Request& request);
int convert_file(const Request& request);
int print_log(const Request& request);

/// Numbers count by their values, so "h.2" comes before "h.10".
bool is_naturally_before(const std::string& a, const std::string& b);

/// A file stands for itself. A folder stands for the model that it is, if it is one, and for all
/// the other models and files of tensors under it.
std::vector<std::string> files_behind(const std::string& path);

/// For files that were found in a folder. It names the first gap in each set of shards among them,
/// and returns the status.
int complain_of_missing_shards(const std::vector<std::string>& files);

/// Whether it has the usual name of the model in a folder.
bool is_main_model(const std::filesystem::path& file);

/// Returns the worst status. A selection must match in at least one of them.
int for_each_file(const std::vector<std::string>& names, bool with_titles,
                  const std::function<int(const std::string&)>& job);

struct NoMatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Order { Saved, Natural };

/// It reads no data. The result is empty if no name passes the filters.
TensorFile open_selected(const std::string& path, const Selection& selection, Order order);

/// Throws if the filters have left nothing.
void require_a_match(const TensorFile& file, const std::string& path, const Selection& selection);

template <class Result>
void print(const Result& result, bool as_json) {
  (as_json ? std::cout << to_json(result) : std::cout << result) << std::endl;
}

/// The JSON names its file, so that the lines of several can be told apart.
template <class Result>
void print_of_file(const Result& result, const std::string& path, bool as_json) {
  if (!as_json) return print(result, false);
  std::cout << "{\"file\":" << detail::Json(path).text << ',' << to_json(result).substr(1)
            << std::endl;
}

}  // namespace lovely::command
