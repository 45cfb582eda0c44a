// Include this in any one file, and gdb prints tensors as summaries. See docs/debuggers.md.
#pragma once

#include "lovely/describe.hpp"
#include "lovely/image.hpp"
#include "lovely/plot.hpp"
#include "lovely/summarize.hpp"

/// The text of a tensor, for debugger commands. It stays valid until this thread's next call.
///
///     (gdb) printf "%s\n", lovely_debug_text(t.impl_.target_, 0, 0, 0)
///
/// `impl` is a valid c10::TensorImpl*. `view` is 0 to 6: the line, plain, verbose, describe, plot,
/// rgb or chans. `flags` adds 1 for ASCII, 2 to stay on the calling thread and 4 for colour. It
/// uses the built-in options, and never throws: an error comes back as its message.
extern "C" __attribute__((visibility("default"))) const char* lovely_debug_text(void* impl,
                                                                                int view, int depth,
                                                                                int flags) noexcept;

#include "lovely/detail/debugger/debugger-inl.hpp"
