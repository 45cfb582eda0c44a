// The symbols that lovely/debugger.hpp puts in the program.
#pragma once

#include <array>
#include <exception>
#include <string>
#include <utility>

#include "lovely/debugger.hpp"
#include "lovely/detail/debugger/answers.hpp"
#include "lovely/detail/debugger/layout_table.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"
#include "lovely/detail/process.hpp"

#if defined(__ELF__)
#include "lovely/debugger/embedded.inc"
#endif

LOVELY_BEGIN_DETAIL

/// Holds a request on its way in, and then the answer.
inline std::string& debug_buffer() {
  thread_local std::string buffer;
  return buffer;
}

/// Runs `answer` so that the stopped program notices nothing. An error comes back as its message.
template <class Answer>
const char* answer_debugger(int flags, Answer answer) noexcept {
  const ErrnoGuard keep_errno;
  std::string& text = debug_buffer();
  const bool was_one_thread = std::exchange(stay_on_one_thread(), (flags & kOneThreadFlag) != 0);
  try {
    text = answer();
  } catch (const c10::Error& error) {
    text = error.msg();
  } catch (const std::exception& error) {
    text = error.what();
  }
  stay_on_one_thread() = was_one_thread;
  return text.c_str();
}

LOVELY_END_DETAIL

// Nothing in the program refers to these, so they must survive LTO and --gc-sections.
#if __has_attribute(retain)
#define LOVELY_FOR_DEBUGGER __attribute__((used, retain, weak, visibility("default")))
#else
#define LOVELY_FOR_DEBUGGER __attribute__((used, weak, visibility("default")))
#endif

// NOLINTBEGIN(misc-definitions-in-headers): they are weak.
extern "C" {

/// Private to the debugger scripts.
LOVELY_FOR_DEBUGGER extern const std::array<char, 4096> lovely_debug_layout =
    lovely::detail::layout::make_table();

LOVELY_FOR_DEBUGGER const char* lovely_debug_text(void* impl, int view, int depth,
                                                  int flags) noexcept {
  return lovely::detail::answer_debugger(flags, [&] {
    LOVELY_ENSURE_VALUE(impl != nullptr,
                        "lovely_debug_text: impl must be a TensorImpl, but got null");
    LOVELY_ENSURE_VALUE(view >= 0 && view <= lovely::detail::kChansView,
                        "lovely_debug_text: view must be from 0 to 6, but got ", view);
    return lovely::detail::debug_text(lovely::detail::tensor_of(impl), view, depth, flags);
  });
}

/// Private to the scripts: room for a request. gdb could pass a string only if it had malloc's
/// symbol.
LOVELY_FOR_DEBUGGER const char* lovely_debug_reserve(size_t size) noexcept {
  return lovely::detail::answer_debugger(0, [&] { return std::string(size, ' '); });
}

/// Private to the scripts: carries out the request that they have written there.
LOVELY_FOR_DEBUGGER const char* lovely_debug_answer(int flags) noexcept {
  using namespace lovely::detail;
  return answer_debugger(flags, [&] { return debug_answer(DebugRequest(debug_buffer()), flags); });
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers)

#undef LOVELY_FOR_DEBUGGER
