// The program and the shared libraries that are loaded.
#pragma once

#include <dlfcn.h>
#if __has_include(<link.h>)
#include <link.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"

namespace lovely::detail {

struct Binary {
  /// Empty for the program itself.
  std::string path;
  /// What the loader has added to the file's addresses.
  uintptr_t bias = 0;
  uintptr_t first = UINTPTR_MAX;
  uintptr_t end = 0;

  bool operator==(const Binary& other) const {
    return bias == other.bias && end == other.end && path == other.path;
  }
};

/// What was loaded at one moment. An address means something only together with this, since a
/// library can be unloaded and another take its place.
struct Binaries {
  /// The loader's count of loads and unloads.
  uint64_t changes = 0;
  std::vector<Binary> all;

  /// Without a `bias` or a path if no binary has the address.
  Binary at(uintptr_t address) const {
    for (const Binary& binary : all) {
      if (binary.first <= address && address < binary.end) return binary;
    }
    Dl_info info{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!all.empty() || dladdr(reinterpret_cast<void*>(address), &info) == 0) return {};
    const auto base = reinterpret_cast<uintptr_t>(info.dli_fbase);
    return {info.dli_fname, base, base, UINTPTR_MAX};
  }
};

/// Hold a ProcessLock.
LOVELY_SHARED std::shared_ptr<const Binaries>& latest_binaries() {
  static std::atomic<std::shared_ptr<const Binaries>*> slot{nullptr};
  return made_once(slot, [] { return std::make_shared<const Binaries>(); });
}

/// The same object until something is loaded or unloaded. Only ELF systems list their binaries.
inline std::shared_ptr<const Binaries> loaded_binaries() {
  const ProcessLock lock;
#if __has_include(<link.h>)
  Binaries found{latest_binaries()->changes, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& binaries = *static_cast<Binaries*>(data);
        const uint64_t changes = info->dlpi_adds + info->dlpi_subs;
        if (binaries.all.empty() && std::exchange(binaries.changes, changes) == changes) return 1;
        Binary& binary = binaries.all.emplace_back(Binary{info->dlpi_name, info->dlpi_addr});
        for (const auto* part = info->dlpi_phdr; part != info->dlpi_phdr + info->dlpi_phnum;
             ++part) {
          if (part->p_type != PT_LOAD) continue;
          binary.first = std::min<uintptr_t>(binary.first, binary.bias + part->p_vaddr);
          binary.end = std::max<uintptr_t>(binary.end, binary.bias + part->p_vaddr + part->p_memsz);
        }
        return 0;
      },
      &found);
  if (!found.all.empty()) latest_binaries() = std::make_shared<const Binaries>(std::move(found));
#endif
  return latest_binaries();
}

}  // namespace lovely::detail
