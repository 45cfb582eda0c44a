// The at::print of the preloaded library. That library also serves debuggers, so it changes what
// the program prints only if the environment asks.
#pragma once

#include <ATen/core/Formatting.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <ostream>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/summarize.hpp"

LOVELY_BEGIN_DETAIL

using PrintFunction = std::ostream& (*)(std::ostream&, const at::Tensor&, int64_t);

inline bool is_print_requested() {
  const char* value = std::getenv("LOVELY_PRINT");
  return value != nullptr && value != std::string_view("") && value != std::string_view("0");
}

/// The definition that ours hides, or null.
inline PrintFunction libtorch_print() {
  Dl_info ours{};
  const PrintFunction print = &at::print;
  if (dladdr(reinterpret_cast<void*>(print), &ours) == 0 || ours.dli_sname == nullptr)
    return nullptr;
  return reinterpret_cast<PrintFunction>(dlsym(RTLD_NEXT, ours.dli_sname));
}

LOVELY_END_DETAIL

// NOLINTNEXTLINE(misc-definitions-in-headers): it is weak.
__attribute__((weak, used)) std::ostream& at::print(std::ostream& stream, const at::Tensor& tensor,
                                                    int64_t linesize) {
  static const lovely::detail::PrintFunction original =
      lovely::detail::is_print_requested() ? nullptr : lovely::detail::libtorch_print();
  return original != nullptr ? original(stream, tensor, linesize)
                             : stream << lovely::summarize(tensor);
}
