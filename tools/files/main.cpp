// The part of the `lovely` command that reads files, and so loads LibTorch.
#include <malloc.h>

#include <csignal>

#include "jobs.hpp"

namespace lovely::command {
namespace {

int do_job(const Request& request) {
  switch (request.job) {
    case Request::Job::Show:
      return show_tensor(request);
    case Request::Job::Diff:
      return print_diff(request);
    case Request::Job::Convert:
      return convert_file(request);
    case Request::Job::Log:
      return print_log(request);
    default:
      return print_tables(request);
  }
}

int status_of_job(int count, char** arguments) {
  try {
    const std::optional<Request> request = parse_request(count, arguments);
    const int status = request ? do_job(*request) : kFine;
    return std::cout.flush() ? status : complain("cannot write to standard output");
  } catch (const c10::Error& error) {
    return complain(error.msg());
  } catch (const std::exception& error) {
    return complain(error.what());
  }
}

}  // namespace
}  // namespace lovely::command

int main(int count, char** arguments) {
  // A closed pipe ends it quietly, even if the parent ignores the signal.
  std::signal(SIGPIPE, SIG_DFL);
#if defined(M_TRIM_THRESHOLD)
  // Each chunk then gets the memory of the one before, and takes no page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
  // Taking LibTorch's registries apart would add a third to the time of a small file.
  std::_Exit(lovely::command::status_of_job(count, arguments));
}
