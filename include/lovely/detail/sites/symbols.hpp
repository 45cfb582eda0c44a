// Asks libbacktrace, or else the loader, what code lies at an address.
#pragma once

#include <dlfcn.h>
#if defined(LOVELY_BACKTRACE)
#include <backtrace.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/sites/binaries.hpp"

namespace lovely::detail {

/// Names are as the binary has them, and so mostly mangled.
struct Code {
  struct Line {
    std::string function;
    std::string file;
    int number;
  };

  /// The function that has a frame on the stack.
  std::string symbol;
  /// The calls that were inlined there, innermost first, and then that function's own.
  std::vector<Line> lines;
  /// Why there may be no `lines`, unless the binary just lacks debug information.
  std::string obstacle;
};

/// Hold a SymbolLock.
class SymbolReader {
 public:
  /// `binary` is the one that had the address when the stack was taken.
  Code code_at(uintptr_t address, const Binary& binary) {
    const std::shared_ptr<const Binaries> loaded = loaded_binaries();
    if (!(loaded->at(address) == binary)) return {"", {}, "its library has been unloaded"};
    if (!binaries_ || !(binaries_->at(address) == binary)) open(loaded);
    const auto is_inside = [&](uintptr_t start) {
      return binary.first <= start && start < binary.end;
    };
    // The program itself is read through a handle that outlives its file.
    if (!binary.path.empty() && std::any_of(replaced_.begin(), replaced_.end(), is_inside))
      return {exported_symbol(address), {}, "its library was rebuilt while the program ran"};
    return read(address);
  }

 private:
  static std::string exported_symbol(uintptr_t address) {
    Dl_info info{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const bool is_found = dladdr(reinterpret_cast<void*>(address), &info) != 0;
    return is_found && info.dli_sname != nullptr ? info.dli_sname : "";
  }

  /// A reader knows only the binaries that are loaded when it starts, and cannot be freed.
  void open(const std::shared_ptr<const Binaries>& loaded) {
    binaries_ = loaded;
    state_ = nullptr;
    replaced_.clear();
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (ends_with(line, " (deleted)"))
        replaced_.push_back(std::strtoull(line.c_str(), nullptr, 16));
    }
  }

#if defined(LOVELY_BACKTRACE)
  Code read(uintptr_t address) {
    const auto ignore = [](void* /*data*/, const char* /*message*/, int /*error*/) {};
    if (state_ == nullptr) state_ = backtrace_create_state(nullptr, 0, ignore, nullptr);
    auto* state = static_cast<backtrace_state*>(state_);
    Code code;
    if (state == nullptr) return code;
    backtrace_pcinfo(
        state, address,
        [](void* data, uintptr_t /*address*/, const char* file, int line, const char* function) {
          if (file != nullptr)
            static_cast<Code*>(data)->lines.push_back(
                {function != nullptr ? function : "", file, line});
          return 0;
        },
        ignore, &code);
    backtrace_syminfo(
        state, address,
        [](void* data, uintptr_t /*address*/, const char* name, uintptr_t /*start*/,
           uintptr_t /*size*/) {
          if (name != nullptr) static_cast<Code*>(data)->symbol = name;
        },
        ignore, &code);
    return code;
  }
#else
  static Code read(uintptr_t address) {
    return {exported_symbol(address),
            {},
            "install libbacktrace, or without CMake pass -DLOVELY_BACKTRACE and -lbacktrace"};
  }
#endif

  std::shared_ptr<const Binaries> binaries_;
  void* state_ = nullptr;
  /// The starts of mappings whose files are gone. A new file at that path has other lines.
  std::vector<uintptr_t> replaced_;
};

}  // namespace lovely::detail
