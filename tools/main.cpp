// The `lovely` command. It loads no LibTorch, which would slow the help down and leave its marks,
// such as OpenMP's choice of cores, on a program that is run. So it only starts other programs.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>

#include "preload/settings.hpp"
#include "request.hpp"

namespace lovely::command {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_with_errno(const std::string& what) {
  throw std::runtime_error(what + ": " + std::strerror(errno));
}

/// The folder with the rest of the command.
fs::path own_folder() {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib/lovely";
}

void add_to_list(const char* variable, const std::string& item) {
  const char* old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? old + (':' + item) : item).c_str(), 1);
}

void preload(const fs::path& library) {
  if (access(library.c_str(), R_OK) != 0) fail_with_errno("cannot read " + library.string());
  if (library.native().find(':') != std::string::npos)
    throw std::runtime_error("the loader cannot preload from a folder with a colon in its name: " +
                             library.string());
  // A space would end the path in LD_PRELOAD. The folder has no other library.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (has_space) add_to_list("LD_LIBRARY_PATH", library.parent_path());
  add_to_list("LD_PRELOAD", has_space ? library.filename() : library);
  // AddressSanitizer would refuse to start behind it.
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/// The program takes this process over, and so gets its input, its signals and its parent.
[[noreturn]] void run_program(Request& request) {
  auto& run = request.run;
  if (run.program.empty())
    throw std::runtime_error("name the program after --, as in: lovely run --nan -- ./train");
  std::string wishes;
  for (const auto& [is_wished, word] : {std::pair{run.nan || run.inf, kNan},
                                        {run.inf, kInf},
                                        {run.layers, kLayers},
                                        {run.memory, kMemory},
                                        {run.print, kPrint}})
    wishes += is_wished ? word : "";
  if (wishes.empty())
    throw std::runtime_error("say what to trace: --nan, --inf, --layers, --memory or --print");
  setenv(kWishesVariable, (wishes + (request.as_json ? kJson : "")).c_str(), 1);
  setenv(kProcessVariable, std::to_string(getpid()).c_str(), 1);
  unsetenv(kOutputVariable);
  if (!run.output.empty()) {
    // A slip in the program's path must not cost the last report.
    if (run.program[0].find('/') != std::string::npos && access(run.program[0].c_str(), X_OK) != 0)
      fail_with_errno("cannot run \"" + run.program[0] + '"');
    const int file = open(run.output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0) fail_with_errno("cannot write \"" + run.output + '"');
    setenv(kOutputVariable, fs::absolute(run.output).c_str(), 1);
  }
  preload(own_folder() / "preload/liblovely_run.so");
  std::vector<char*> words;
  words.reserve(run.program.size() + 1);
  for (std::string& word : run.program) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  fail_with_errno("cannot run \"" + run.program[0] + '"');
}

}  // namespace
}  // namespace lovely::command

int main(int count, char** arguments) {
  namespace command = lovely::command;
  try {
    std::optional<command::Request> request = command::parse_request(count, arguments);
    if (!request) return std::cout.flush() ? command::kFine : command::kTrouble;
    if (request->job == command::Request::Job::Run) command::run_program(*request);
    const std::filesystem::path reader = command::own_folder() / "lovely-files";
    execv(reader.c_str(), arguments);
    command::fail_with_errno("cannot run " + reader.string());
  } catch (const std::exception& error) {
    return command::complain(error.what());
  }
}
