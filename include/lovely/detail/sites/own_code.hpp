// Tells the program's own code from that of LibTorch, the standard library and lovely.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

inline bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::any_of(starts.begin(), starts.end(),
                     [&](std::string_view start) { return text.substr(0, start.size()) == start; });
}

inline bool is_library_binary(std::string_view path) {
  return starts_with_any(
      path.substr(path.rfind('/') + 1),
      {"libtorch.",        "libtorch_cpu.", "libtorch_cuda", "libtorch_hip.", "libtorch_xpu.",
       "libtorch_python.", "libc10.",       "libc10_",       "liblovely_",    "libstdc++.",
       "libc++.",          "libc.",         "libc-2",        "libpthread",    "libgomp",
       "libomp",           "libiomp",       "ld-",           "libsystem_",    "dyld",
       "libasan.",         "libtsan.",      "libpython3",    "python3",       "libffi.",
       "_ctypes."});
}

/// A header whose inline code and templates end up in the program.
inline bool is_library_file(std::string_view path) {
  constexpr std::string_view kFolders[] = {"include/ATen/", "include/c10/", "include/torch/",
                                           "include/c++/", "include/lovely/"};
  return std::any_of(std::begin(kFolders), std::end(kFolders), [&](std::string_view folder) {
    return path.find(folder) != std::string_view::npos;
  });
}

/// A file of Python's torch package, in the frames of TorchScript.
inline bool is_library_script(std::string_view path) {
  return path.find("-packages/torch/") != std::string_view::npos;
}

/// By the namespace that its mangled name starts with. The plain name may start with the type of
/// its result instead.
inline bool is_library_symbol(std::string_view name) {
  if (name.substr(0, 2) != "_Z") return name == "_start";
  name.remove_prefix(std::min(name.find_first_not_of("ZNKVRO", 2), name.size()));
  return starts_with_any(name, {"2at", "3c10", "5torch", "St", "9__gnu_cxx", "6lovely6detail"});
}

LOVELY_END_DETAIL
