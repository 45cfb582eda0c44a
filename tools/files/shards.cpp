// Finds the shards that are missing from numbered sets which no index lists.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <lovely/detail/format/text.hpp>
#include <optional>
#include <regex>
#include <set>

#include "jobs.hpp"

namespace lovely::command {
namespace {

/// The parts of "ema-00001-of-00003.bin": "ema-", "00001", "-of-", "00003" and ".bin".
struct ShardName {
  std::string start;
  std::string number;
  std::string of;
  std::string count;
  std::string ending;

  std::string with_number(const std::string& other) const {
    return start + other + of + count + ending;
  }
};

std::optional<ShardName> shard_name_of(const std::filesystem::path& file) {
  static const std::regex numbers(R"((\d{1,6})([-_]of[-_])(\d{1,6})(?=\.))");
  const std::string name = file.filename();
  std::smatch found;
  if (!std::regex_search(name, found, numbers)) return std::nullopt;
  // A name such as "epoch-3-of-9.pt" is that of a whole checkpoint.
  if (found.str(3)[0] != '0' && found.suffix() != ".safetensors" && found.suffix() != ".bin")
    return std::nullopt;
  return ShardName{found.prefix(), found[1], found[2], found[3], found.suffix()};
}

/// With an index of its own name, a shard is only left over from an earlier save of that model.
bool is_left_over(const std::filesystem::path& folder, const ShardName& shard) {
  const std::string model = shard.start.substr(0, shard.start.size() - 1);
  return exists(folder / (model + shard.ending + ".index.json")) ||
         exists(folder / (model + ".index.json"));
}

std::optional<std::string> first_missing(const std::filesystem::path& folder,
                                         const ShardName& shard) {
  std::set<int> present;
  size_t width = shard.number.size();
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::optional<ShardName> other = shard_name_of(entry);
    if (!other || other->with_number("") != shard.with_number("")) continue;
    present.insert(std::stoi(other->number));
    width = std::min(width, other->number.size());
  }
  // Some writers count from 0.
  const int last = std::stoi(shard.count) - static_cast<int>(present.count(0));
  for (int number = 1; number <= last; ++number) {
    if (present.count(number) == 0) return shard.with_number(fmt::format("{:0{}}", number, width));
  }
  return std::nullopt;
}

}  // namespace

int complain_of_missing_shards(const std::vector<std::string>& files) {
  int status = kFine;
  std::set<std::filesystem::path> sets;
  for (const std::filesystem::path file : files) {
    const std::filesystem::path folder = file.parent_path();
    const std::optional<ShardName> shard = shard_name_of(file);
    if (!shard || !sets.insert(folder / shard->with_number("")).second ||
        is_left_over(folder, *shard))
      continue;
    if (const std::optional<std::string> missing = first_missing(folder, *shard))
      status = complain("the shard " + detail::quoted_path(folder / *missing) + " is missing");
  }
  return status;
}

}  // namespace lovely::command
