// Preloaded into every process under `lovely run`. It needs only the C library, so that it harms
// none, and loads the agent into those that come to have the LibTorch that the agent was built for.
#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>

#include "settings.hpp"

namespace lovely::command {
namespace {

using Text = std::array<char, 2 * PATH_MAX>;
using OpenFunction = void* (*)(const char*, int);
using PrintFunction = void* (*)(void*, const void*, int64_t);

std::atomic<bool> has_started{false};
std::atomic<bool> has_met_libtorch{false};
std::atomic<PrintFunction> agent_print{nullptr};
long faults_of_children = 0;

template <class... Values>
Text text_of(const char* format, Values... values) {
  Text text{};
  if (std::snprintf(text.data(), text.size(), format, values...) < 0) text[0] = '\0';
  return text;
}

/// Standard error gets it too, since a file of JSON must hold nothing else.
void say(const Text& cause) {
  const Text line =
      text_of("lovely: %s was not traced: %s\n", program_invocation_short_name, cause.data());
  write_report(nullptr, line.data());
  if (const char* path = std::getenv(kOutputVariable); path != nullptr && !is_wished(kJson))
    write_report(path, line.data());
}

OpenFunction real_dlopen() { return reinterpret_cast<OpenFunction>(dlsym(RTLD_NEXT, "dlopen")); }

/// Null unless it is loaded.
const char* libtorch_path() {
  const char* path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        if (std::strstr(library->dlpi_name, "/libtorch_cpu.so") == nullptr) return 0;
        *static_cast<const char**>(found) = library->dlpi_name;
        return 1;
      },
      static_cast<void*>(&path));
  return path;
}

Text folder_of(const char* path) {
  Text folder{};
  if (realpath(path, folder.data()) != nullptr) *std::strrchr(folder.data(), '/') = '\0';
  return folder;
}

/// LibTorch has no function that tells its version, so this reads the header beside it. "" without.
Text version_of(const char* library) {
  std::array<int, 3> parts{-1, -1, -1};
  for (const char* header : {"csrc/api/include/torch/version.h", "headeronly/version.h"}) {
    std::FILE* file = std::fopen(
        text_of("%s/../include/torch/%s", folder_of(library).data(), header).data(), "re");
    if (file == nullptr) continue;
    for (std::array<char, 256> line{}; std::fgets(line.data(), line.size(), file) != nullptr;) {
      int* part = parts.data();
      for (const char* start : {"#define TORCH_VERSION_MAJOR ", "#define TORCH_VERSION_MINOR ",
                                "#define TORCH_VERSION_PATCH "}) {
        if (std::strncmp(line.data(), start, std::strlen(start)) == 0)
          *part = static_cast<int>(std::strtol(line.data() + std::strlen(start), nullptr, 10));
        ++part;
      }
    }
    std::fclose(file);
  }
  return parts[0] < 0 ? Text{} : text_of("%d.%d.%d", parts[0], parts[1], parts[2]);
}

void load_agent(const char* libtorch) {
  // A program is often shipped with the library alone, which its size then tells well enough.
  struct stat status {};
  const Text version = version_of(libtorch);
  const bool is_ours = version[0] != '\0'
                           ? std::strcmp(version.data(), LOVELY_TORCH_VERSION) == 0
                           : stat(libtorch, &status) == 0 && status.st_size == LOVELY_TORCH_BYTES;
  if (!is_ours)
    return say(text_of("it uses LibTorch %s (%s), and this command was built for LibTorch %s",
                       version[0] != '\0' ? version.data() : "of an unknown version", libtorch,
                       LOVELY_TORCH_VERSION));
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_agent), &own);
  void* agent =
      real_dlopen()(text_of("%s/../liblovely_agent.so", folder_of(own.dli_fname).data()).data(),
                    RTLD_NOW | RTLD_LOCAL);
  if (agent == nullptr)
    return say(text_of("its build of LibTorch %s does not suit this command's of %s: %s",
                       version.data(), LOVELY_TORCH_VERSION, dlerror()));
  reinterpret_cast<void (*)()>(dlsym(agent, "lovely_agent_start"))();
  if (is_wished(kPrint))
    agent_print = reinterpret_cast<PrintFunction>(dlsym(agent, "lovely_agent_print"));
}

void look_for_libtorch() {
  const int error = errno;
  const char* libtorch = std::getenv(kWishesVariable) != nullptr ? libtorch_path() : nullptr;
  if (libtorch != nullptr && !has_met_libtorch.exchange(true)) load_agent(libtorch);
  errno = error;
}

__attribute__((noinline)) void* open_and_look(const char* path, int flags) {
  // A library's own constructors may open others, and it is not ready then.
  static thread_local int depth = 0;
  ++depth;
  void* library = real_dlopen()(path, flags);
  if (--depth == 0 && library != nullptr) look_for_libtorch();
  return library;
}

long children_faults() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return usage.ru_minflt;
}

__attribute__((constructor)) void start() {
  faults_of_children = children_faults();
  look_for_libtorch();
  has_started = true;
}

/// Silence must not look like an all-clear. A process with children may have left the work to them.
__attribute__((destructor)) void stop() {
  const char* first = std::getenv(kProcessVariable);
  if (has_met_libtorch || first == nullptr) return;
  if (libtorch_path() != nullptr)
    return say(text_of(
        "%s", "it has loaded LibTorch by a name without a folder, which lovely cannot see"));
  if (std::strtol(first, nullptr, 10) == getpid() && children_faults() == faults_of_children)
    say(text_of("%s", "it has not loaded LibTorch as a shared library"));
}

}  // namespace

/// Python loads LibTorch late. The loader looks for a bare name in the folders of the caller, whom
/// it knows by the return address. So for such a name this must be a tail call, which takes -O2.
__attribute__((visibility("default"))) void* open_library(const char* path,
                                                          int flags) __asm__("dlopen");
void* open_library(const char* path, int flags) {
  if (has_started && !has_met_libtorch && path != nullptr && std::strchr(path, '/') != nullptr &&
      std::strchr(path, '$') == nullptr)
    return open_and_look(path, flags);
  return real_dlopen()(path, flags);
}

#define LOVELY_PRINT_SYMBOL "_ZN2at5printERSoRKNS_6TensorEl"

/// This is at::print, the function behind LibTorch's operator<<.
__attribute__((visibility("default"))) void* print_tensor(
    void* stream, const void* tensor, int64_t width) __asm__(LOVELY_PRINT_SYMBOL);
void* print_tensor(void* stream, const void* tensor, int64_t width) {
  PrintFunction print = agent_print;
  if (print == nullptr)
    print = reinterpret_cast<PrintFunction>(
        dlsym(real_dlopen()(libtorch_path(), RTLD_LAZY | RTLD_NOLOAD), LOVELY_PRINT_SYMBOL));
  return print(stream, tensor, width);
}

}  // namespace lovely::command
