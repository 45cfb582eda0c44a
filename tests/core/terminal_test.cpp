#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <iostream>
#include <map>
#include <sstream>

#include "lovely/format/output.hpp"

namespace lovely::test {
namespace {

using Environment = std::map<std::string, std::string>;

/// Whether a line streamed to std::clog is coloured when stderr is a terminal, or a pipe.
bool is_colored(bool terminal, const Environment& environment, std::optional<bool> color = {}) {
  for (const char* name : {"NO_COLOR", "FORCE_COLOR", "TERM"}) unsetenv(name);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  std::array<int, 2> ends{};
  if (terminal) {
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY);
    REQUIRE((ends[0] >= 0 && grantpt(ends[0]) == 0 && unlockpt(ends[0]) == 0));
    ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY);
  } else {
    REQUIRE(pipe(ends.data()) == 0);
  }
  const int saved = dup(STDERR_FILENO);
  dup2(ends[1], STDERR_FILENO);
  Summary summary;
  summary.options.color = color;
  std::clog << summary << std::flush;
  dup2(saved, STDERR_FILENO);

  std::string text(256, '\0');
  REQUIRE(read(ends[0], text.data(), text.size()) > 0);
  for (const int descriptor : {saved, ends[0], ends[1]}) close(descriptor);
  return text.find('\x1b') != std::string::npos;
}

TEST_CASE("Colour follows the terminal and the environment") {
  CHECK(is_colored(true, {}));
  CHECK(is_colored(true, {{"NO_COLOR", ""}}));
  CHECK(!is_colored(false, {}));
  CHECK(!is_colored(true, {{"NO_COLOR", "1"}}));
  CHECK(!is_colored(true, {{"TERM", "dumb"}}));
  CHECK(!is_colored(true, {{"FORCE_COLOR", "0"}}));
  CHECK(!is_colored(true, {{"NO_COLOR", "1"}, {"FORCE_COLOR", "1"}}));
  CHECK(is_colored(false, {{"FORCE_COLOR", "1"}, {"TERM", "dumb"}}));
  CHECK(is_colored(false, {{"NO_COLOR", "1"}}, true));
  CHECK(!is_colored(true, {}, false));
}

TEST_CASE("Strings stay uncoloured, also behind a redirected standard stream") {
  unsetenv("NO_COLOR");
  setenv("FORCE_COLOR", "1", 1);
  std::ostringstream captured;
  std::streambuf* before = std::cout.rdbuf(captured.rdbuf());
  std::cout << Summary{};
  std::cout.rdbuf(before);
  CHECK(captured.str() == "tensor undefined");
  CHECK(to_string(Summary{}) == "tensor undefined");
  unsetenv("FORCE_COLOR");
}

}  // namespace
}  // namespace lovely::test
