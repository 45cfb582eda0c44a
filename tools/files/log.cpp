// `lovely log`
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <lovely/detail/format/terminal.hpp>
#include <lovely/detail/watch/replay.hpp>
#include <lovely/detail/watch/view.hpp>

#include "jobs.hpp"

namespace lovely::command {
namespace {

/// A log as far as it has been read. It only ever reads the file.
class OpenLog {
 public:
  explicit OpenLog(const Request& request)
      : path_(request.paths[0]),
        file_(path_),
        journal_(request.log.patience, request.log.interval, request.log.loss) {
    if (!file_ || stat(path_.c_str(), &opened_) != 0) fail(std::strerror(errno));
    if (S_ISDIR(opened_.st_mode))
      fail("it is a folder; name the file that the option `json` of the Watch names");
    // Anything else could be gigabytes without the end of a line.
    if (const int first = file_.peek();
        first != EOF &&
        std::string_view("{ \r\n\xef").find(static_cast<char>(first)) == std::string_view::npos)
      fail(kForeign);
  }

  /// Returns whether there was more.
  bool read_on(bool follows) {
    file_.clear();
    if (file_.peek() == EOF) return false;
    replay_.read(file_);
    file_.clear();
    size_ = file_.tellg();
    // The first line of a run that is going may be only half written.
    if (replay_.highest_step() < 0 && !(follows && has_no_whole_line())) fail(kForeign);
    return true;
  }

  bool has_been_replaced() const {
    struct stat now {};
    return stat(path_.c_str(), &now) == 0 && (now.st_ino != opened_.st_ino || now.st_size < size_);
  }

  void print_view(const Request& request) const {
    if (request.as_json) {
      std::cout << detail::journal_json(journal_).text << std::endl;
      return;
    }
    Options options;
    options.color = detail::wants_color(std::cout);
    const std::optional<detail::TerminalSize> terminal = detail::terminal_size(std::cout);
    const auto [width, height] = detail::view_size(terminal);
    const char* fresh_screen = !request.log.follows ? "" : terminal ? "\x1b[H\x1b[2J" : "\n";
    std::cout << fresh_screen
              << detail::ViewWriter(journal_, options, static_cast<size_t>(width),
                                    static_cast<size_t>(height))
                     .text("")
              << std::endl;
  }

 private:
  static constexpr const char* kForeign = "it is not the JSON log of a Watch";

  bool has_no_whole_line() const {
    std::ifstream again(path_);
    return again.ignore(size_, '\n').gcount() == size_ && again.unget().get() != '\n';
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw std::runtime_error("cannot read " + detail::quoted_path(path_) + ": " + cause);
  }

  std::filesystem::path path_;
  std::ifstream file_;
  struct stat opened_ {};
  off_t size_ = 0;
  detail::Journal journal_;
  detail::LogReplay replay_{journal_, INT64_MAX};
};

}  // namespace

int print_log(const Request& request) {
  for (std::optional<OpenLog> log;;) {
    const bool is_new = !log || log->has_been_replaced();
    if (is_new) log.emplace(request);
    if (log->read_on(request.log.follows) || is_new) log->print_view(request);
    // This waits for half a second, unless the reader of a pipe has gone.
    pollfd output{STDOUT_FILENO, 0, 0};
    if (!request.log.follows || !std::cout || poll(&output, 1, 500) > 0) return kFine;
  }
}

}  // namespace lovely::command
