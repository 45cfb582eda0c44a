// Prints the table of a tensor file, or compares two.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <lovely/compare.hpp>
#include <lovely/load.hpp>
#include <lovely/table.hpp>

namespace {

constexpr const char* kHelp = R"(usage: tensorfile [options] FILE
       tensorfile [options] ACTUAL EXPECTED

Prints a table of the tensors in FILE, or compares those of two files by name. A file may be of
safetensors, torch.save, TorchScript or NumPy, or the folder or the index of a sharded model.

  --json            print one JSON object
  --list            print only names, shapes and metadata
  --under PATH      keep what lies under PATH, in the file that follows
  --rtol X          relative tolerance; by default that of the dtype
  --atol X          absolute tolerance; by default that of the dtype
  --equal-nan       let NaN be close to NaN
  --any-dtype       let the dtypes differ
  --ignore-missing  pass over names that only EXPECTED has
  --ignore-extra    pass over names that only ACTUAL has
  --only-tensors    pass over the metadata, and what could not be read
  --help            print this

It exits with 0; with 1 if the tensors differ, or metadata that both files have; or with 2 on
trouble, which includes a comparison that had to skip a part of a file.
)";

struct Request {
  /// Each path with its --under.
  std::vector<std::pair<std::string, std::string>> files;
  lovely::Tolerance tolerance;
  bool as_json = false;
  bool lists = false;
  bool only_tensors = false;
  bool wants_help = false;
};

double number_after(const std::string& option, const std::string& word) {
  char* end = nullptr;
  const double number = std::strtod(word.c_str(), &end);
  if (word.empty() || *end != '\0')
    throw std::invalid_argument(option + " needs a number, but got " + word);
  return number;
}

Request parse(const std::vector<std::string>& words) {
  Request request;
  std::string under;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto value = [&] {
      return ++i < words.size() ? words[i] : throw std::invalid_argument(word + " needs a value");
    };
    if (word == "--help" || word == "-h") {
      request.wants_help = true;
    } else if (word == "--json") {
      request.as_json = true;
    } else if (word == "--list") {
      request.lists = true;
    } else if (word == "--only-tensors") {
      request.only_tensors = true;
    } else if (word == "--under") {
      under = value();
    } else if (word == "--rtol" || word == "--atol") {
      (word == "--rtol" ? request.tolerance.rtol : request.tolerance.atol) =
          number_after(word, value());
    } else if (word == "--equal-nan") {
      request.tolerance.equal_nan = true;
    } else if (word == "--any-dtype") {
      request.tolerance.check_dtype = false;
    } else if (word == "--ignore-missing" || word == "--ignore-extra") {
      (word == "--ignore-extra" ? request.tolerance.ignore_extra
                                : request.tolerance.ignore_missing) = true;
    } else if (word[0] == '-') {
      throw std::invalid_argument(word + " is no option");
    } else {
      request.files.emplace_back(word, std::exchange(under, ""));
    }
  }
  if (request.wants_help) return request;
  if (!under.empty()) throw std::invalid_argument("--under must stand before its file");
  if (request.files.empty() || request.files.size() > (request.lists ? 1 : 2))
    throw std::invalid_argument("give one file, or two to compare");
  return request;
}

/// Counts tensors on standard error, once the work has taken a while.
class Progress {
 public:
  explicit Progress(size_t total) : total_(total) {}
  ~Progress() { std::cerr << (is_shown_ && is_terminal_ ? "\r\x1b[K" : ""); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance() {
    ++done_;
    if (Clock::now() < next_) return;
    std::cerr << fmt::format("read {} of {} tensors{}", done_, total_, is_terminal_ ? '\r' : '\n');
    is_shown_ = true;
    next_ = Clock::now() + std::chrono::milliseconds(is_terminal_ ? 100 : 5000);
  }

 private:
  using Clock = std::chrono::steady_clock;

  size_t total_;
  size_t done_ = 0;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_shown_ = false;
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
};

lovely::Table table_of(const lovely::TensorFile& file) {
  Progress progress(file.size());
  lovely::TableOptions options;
  options.max_rows = INT64_MAX;
  options.filter = [&](const std::string& /*name*/, const lovely::Summary& /*summary*/) {
    return progress.advance(), true;
  };
  return lovely::table(file, options);
}

int run(const Request& request) {
  if (request.wants_help) return std::cout << kHelp, 0;
  const auto print = [&](const auto& result) {
    (request.as_json ? std::cout << to_json(result) : std::cout << result) << std::endl;
  };
  std::vector<lovely::TensorFile> files;
  files.reserve(request.files.size());
  for (const auto& [path, under] : request.files) {
    lovely::TensorFile& file = files.emplace_back(lovely::load(path).under(under));
    if (request.only_tensors) file.metadata.clear();
    if (request.only_tensors) file.skipped.clear();
  }
  int code = 0;
  if (request.lists) {
    print(files[0]);
  } else if (files.size() == 1) {
    print(table_of(files[0]));
  } else {
    const auto result = lovely::compare(files[0], files[1], request.tolerance);
    const bool differs =
        !result.differing.empty() || !result.missing.empty() || !result.extra.empty();
    const auto is_unreadable = [](const lovely::Comparison& entry) {
      return entry.problem.find("unreadable") != std::string::npos;
    };
    const bool has_trouble =
        std::any_of(result.differing.begin(), result.differing.end(), is_unreadable) ||
        (!differs && !result.unchecked.empty());
    code = has_trouble ? 2 : result ? 0 : 1;
    print(result);
  }
  return !std::cout ? 2 : code;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    return run(parse({arguments + 1, arguments + count}));
  } catch (const c10::Error& error) {
    std::cerr << error.msg() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "tensorfile: " << error.what() << "; see --help\n";
  }
  return 2;
}
