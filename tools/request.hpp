// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace lovely::command {

/// The exit statuses, which are those of `diff`.
inline constexpr int kFine = 0;
inline constexpr int kDiffers = 1;
inline constexpr int kTrouble = 2;

/// Which part of a file to take.
struct Selection {
  std::string under;
  std::vector<std::string> filters;
  std::vector<std::string> exclusions;
  bool only_tensors = false;
};

struct Request {
  enum class Job { Table, Show, Diff, Convert, Log, Run };

  Job job = Job::Table;
  std::vector<std::string> paths;
  Selection selection;
  bool as_json = false;

  struct {
    bool lists = false;
    bool keeps_order = false;
    std::optional<bool> folds;
    bool fails_on_nan = false;
    bool fails_on_inf = false;
  } table;

  struct {
    std::optional<std::string> name;
    bool as_picture = false;
    bool as_channels = false;
    bool has_all_values = false;
    bool has_log_counts = false;
  } show;

  struct {
    std::optional<std::string> new_under;
    std::optional<std::string> old_under;
    bool is_close_enough = false;
    std::optional<double> rtol;
    std::optional<double> atol;
    bool equal_nan = true;
    bool any_dtype = false;
    bool ignore_missing = false;
    bool ignore_extra = false;
    std::vector<std::string> ignored;
    size_t top = 20;
  } diff;

  struct {
    bool overwrites = false;
  } convert;

  struct {
    bool follows = false;
    int64_t patience = 10;
    int64_t interval = 1;
    std::string loss;
  } log;

  struct {
    std::vector<std::string> program;
    bool nan = false;
    bool inf = false;
    bool layers = false;
    bool memory = false;
    bool print = false;
    std::string output;
  } run;
};

/// Empty once it has printed the help or the version. Throws std::runtime_error for a mistake.
std::optional<Request> parse_request(int count, char** arguments);

/// Writes the cause as one line on standard error, and returns kTrouble.
int complain(std::string cause);

}  // namespace lovely::command
