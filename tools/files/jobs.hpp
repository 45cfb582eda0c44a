// The subcommands that read files, and what they share. Each returns the exit status.
#pragma once

#include <iostream>
#include <lovely/load.hpp>
#include <string>

#include "../request.hpp"

namespace lovely::command {

int print_tables(const Request& request);
int show_tensor(const Request& request);
int print_diff(const Request& request);
int convert_file(const Request& request);
int print_log(const Request& request);

/// Numbers count by their values, so "h.2" comes before "h.10".
bool is_naturally_before(const std::string& a, const std::string& b);

enum class Order { Saved, Natural };

/// It reads no data. The result is empty if no name passes the filters.
TensorFile open_selected(const std::string& path, const Selection& selection, Order order);

/// Throws if the filters have left nothing.
void require_a_match(const TensorFile& file, const std::string& path, const Selection& selection);

template <class Result>
void print(const Result& result, bool as_json) {
  (as_json ? std::cout << to_json(result) : std::cout << result) << std::endl;
}

}  // namespace lovely::command
