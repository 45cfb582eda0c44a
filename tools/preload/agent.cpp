// The tracers inside a program under `lovely run`, and their reports when it ends.
#include <dlfcn.h>
#include <semaphore.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <iostream>
#include <lovely/detail/calls/hook.hpp>
#include <lovely/detail/format/json_writer.hpp>
#include <lovely/detail/format/terminal.hpp>
#include <lovely/layers.hpp>
#include <lovely/memory.hpp>
#include <lovely/trace.hpp>
#include <mutex>
#include <optional>
#include <thread>

#include "settings.hpp"

namespace lovely::command {
namespace {

using detail::Json;

/// The frames of Python, on a thread that it runs. Its functions are found by name, since most
/// programs have none.
c10::intrusive_ptr<detail::ScriptStack> python_stack() {
  static const auto is_running =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  static const auto own_state =
      reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"));
  if (is_running == nullptr || own_state == nullptr || is_running() == 0 || own_state() == nullptr)
    return {};
  auto stack = c10::make_intrusive<detail::ScriptStack>();
  stack->entries = torch::jit::tracer::pythonCallstack();
  stack->is_eager = true;
  return stack;
}

/// There is one, and it is never destroyed, since other threads may run on while the program ends.
class Agent {
 public:
  Agent() {
    if (const char* path = std::getenv(kOutputVariable)) output_ = path;
    detail::take_python_stacks(python_stack);
    if (is_wished(kMemory)) detail::keep_last_step(memory_.emplace());
    if (is_wished(kLayers)) layers_.emplace();
    TraceOptions options;
    options.inf = is_wished(kInf);
    options.on_finding = [this](const NanFinding& finding) { report_finding(finding); };
    if (is_wished(kNan)) nans_.emplace(options);
  }

  /// A second caller waits for the first. A forked child has its parent's past, and says nothing.
  void report_once(const char* ending) {
    if (!is_first_process()) return;
    std::call_once(has_reported_, [&] {
      ending_ = ending;
      try {
        if (nans_) report_nans();
        if (layers_) report("layers", layers_->report());
        if (memory_) report("memory", detail::report_of_last_step(*memory_));
      } catch (const std::exception& error) {
        write("error", error.what(), error.what());
      }
    });
  }

  bool is_first_process() const { return process_ == getpid(); }
  bool reports_at_the_end() const { return layers_ || memory_; }

 private:
  void write(const char* kind, const std::string& text, const Json& json) const {
    const char* name = program_invocation_short_name;
    const char* ending = ending_;
    const std::string all =
        as_json_ ? Json::object({{"version", detail::kJsonVersion},
                                 {"program", name},
                                 {"process", getpid()},
                                 {kind, json}})
                       .text
                 : fmt::format("lovely: {} ({}){}:{}{}", detail::printable(name, false), getpid(),
                               ending, text.find('\n') == std::string::npos ? ' ' : '\n', text);
    write_report(output_ ? output_->c_str() : nullptr, (all + '\n').c_str());
  }

  template <class Result>
  void report(const char* kind, Result result) const {
    if (!result.options.color) result.options.color = !output_ && detail::wants_color(std::cerr);
    write(kind, to_string(result), Json::verbatim(to_json(result)));
  }

  void report_finding(const NanFinding& finding) {
    if (!has_finding_.exchange(true)) report("nan", finding);
  }

  void report_nans() {
    if (has_finding_) return;
    if (const std::optional<NanFinding> finding = nans_->first()) return report_finding(*finding);
    if (nans_->unread_outputs() == 0) return write("nan", "no operator has made a NaN", Json());
    const std::string cause = fmt::format("no verdict on NaN, since {} outputs could not be read",
                                          nans_->unread_outputs());
    write("error", cause, cause);
  }

  const pid_t process_ = getpid();
  const bool as_json_ = is_wished(kJson);
  std::optional<std::string> output_;
  std::optional<MemoryTracer> memory_;
  std::optional<LayerTracer> layers_;
  std::optional<NanTracer> nans_;
  std::atomic<bool> has_finding_{false};
  std::atomic<const char*> ending_{""};
  std::once_flag has_reported_;
};

Agent* agent = nullptr;
std::terminate_handler program_terminate = nullptr;
sem_t signalled;
std::atomic<int> fatal_signal{0};

void report_and_die() {
  agent->report_once(", ended by a signal");
  kill(getpid(), fatal_signal);
}

/// A signal that would have killed the program still does, after the report. A handler may do next
/// to nothing, so a thread writes that. A second signal kills at once.
void report_before_fatal_signals() {
  sem_init(&signalled, 0, 0);
  struct sigaction action {};
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  action.sa_handler = [](int number) {
    fatal_signal = number;
    agent->is_first_process() ? sem_post(&signalled) : raise(number);
  };
  // The thread must take none of the signals that the program waits for.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([] {
    while (sem_wait(&signalled) != 0) {
    }
    report_and_die();
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction old {};
    if (sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_DFL)
      sigaction(number, &action, nullptr);
  }
}

}  // namespace
}  // namespace lovely::command

extern "C" void lovely_agent_start() {
  namespace command = lovely::command;
  try {
    command::agent = new command::Agent();
  } catch (const std::exception& error) {
    return command::write_report(nullptr, fmt::format("lovely: {} was not traced: {}\n",
                                                      program_invocation_short_name, error.what())
                                              .c_str());
  }
  std::atexit([] {
    command::fatal_signal != 0 ? command::report_and_die() : command::agent->report_once("");
  });
  command::program_terminate = std::set_terminate([] {
    lovely::detail::abandon_running_operator();
    command::agent->report_once(", ended by an exception");
    command::program_terminate();
  });
  if (command::agent->reports_at_the_end()) command::report_before_fatal_signals();
}

extern "C" std::ostream* lovely_agent_print(std::ostream* stream, const at::Tensor* tensor,
                                            int64_t /*width*/) {
  return &(*stream << lovely::summarize(*tensor));
}
