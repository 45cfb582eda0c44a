// The symbols that lovely/debugger.hpp puts in the program.
#pragma once

#include <array>
#include <cerrno>
#include <exception>
#include <string>
#include <utility>

#include "lovely/debugger.hpp"
#include "lovely/describe.hpp"
#include "lovely/detail/debugger/layout_table.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"
#include "lovely/image.hpp"
#include "lovely/plot.hpp"
#include "lovely/summarize.hpp"

#if defined(__ELF__)
#include "lovely/debugger/embedded.inc"
#endif

LOVELY_BEGIN_DETAIL

/// The values of the arguments of lovely_debug_text, which the scripts also know.
enum DebugView {
  kLineView,
  kPlainView,
  kVerboseView,
  kDescribeView,
  kPlotView,
  kRgbView,
  kChansView
};
enum DebugFlag { kAsciiFlag = 1, kOneThreadFlag = 2, kColorFlag = 4 };

inline std::string debug_text(const at::Tensor& t, int view, int depth, int flags) {
  Options options;
  options.ascii = (flags & kAsciiFlag) != 0;
  options.color = (flags & kColorFlag) != 0;
  options.depth = depth;
  options.plain = view == kPlainView;
  options.verbose = view == kVerboseView;
  const OptionsGuard guard(options);
  if (view <= kVerboseView) return to_string(summarize(t));
  if (view == kDescribeView) return to_string(describe(t));
  if (view == kPlotView) return to_string(plot(t));
  Image image = view == kRgbView ? rgb(t) : chans(t);
  image.max_columns = 80;  // The debugger's terminal may not be the program's.
  return to_string(image);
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
  thread_local std::string text;
  const int saved_errno = errno;
  const bool was_one_thread = std::exchange(lovely::detail::stay_on_one_thread(),
                                            (flags & lovely::detail::kOneThreadFlag) != 0);
  try {
    TORCH_CHECK_VALUE(impl != nullptr,
                      "lovely_debug_text: impl must be a TensorImpl, but got null");
    TORCH_CHECK_VALUE(view >= 0 && view <= lovely::detail::kChansView,
                      "lovely_debug_text: view must be from 0 to 6, but got ", view);
    const at::Tensor t(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
        static_cast<c10::TensorImpl*>(impl)));
    text = lovely::detail::debug_text(t, view, depth, flags);
  } catch (const c10::Error& error) {
    text = error.msg();
  } catch (const std::exception& error) {
    text = error.what();
  }
  lovely::detail::stay_on_one_thread() = was_one_thread;
  errno = saved_errno;
  return text.c_str();
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers)

#undef LOVELY_FOR_DEBUGGER
