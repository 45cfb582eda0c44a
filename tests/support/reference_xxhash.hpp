// The reference XXH64, from the system's library, so that the build needs no more dependencies.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace lovely::test {

using Xxh64Function = uint64_t (*)(const void* data, size_t size, uint64_t seed);

/// Null if the library is not installed.
inline Xxh64Function reference_xxh64() {
  void* library = dlopen("libxxhash.so.0", RTLD_NOW);
  return library == nullptr ? nullptr : reinterpret_cast<Xxh64Function>(dlsym(library, "XXH64"));
}

}  // namespace lovely::test
