// What the program does when a debugger's command calls into it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <sstream>
#include <string>

#include "lovely/compare.hpp"
#include "lovely/describe.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/image.hpp"
#include "lovely/plot.hpp"
#include "lovely/save.hpp"
#include "lovely/summarize.hpp"
#include "lovely/table.hpp"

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

inline at::Tensor tensor_of(void* impl) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(impl)));
}

inline Options debug_options(int flags) {
  Options options;
  options.ascii = (flags & kAsciiFlag) != 0;
  options.color = (flags & kColorFlag) != 0;
  return options;
}

inline std::string debug_text(const at::Tensor& t, int view, int depth, int flags) {
  Options options = debug_options(flags);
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

/// A request of lovely_gdb_calls.py: numbers that end in a space, and texts after their lengths.
class DebugRequest {
 public:
  explicit DebugRequest(const std::string& bytes) : stream_(bytes) {
    stream_.imbue(std::locale::classic());
  }

  uint64_t number() {
    uint64_t value = 0;
    LOVELY_ENSURE(stream_ >> value,
                  "lovely: the debugger's script must be of the program's release of lovely");
    stream_.ignore();
    return value;
  }

  std::string text() {
    std::string value(number(), '\0');
    stream_.read(value.data(), static_cast<std::streamsize>(value.size()));
    return value;
  }

  /// The tensors with their roles, what may hide more with its type, and the modules with modes.
  Contents contents() {
    Contents found;
    for (uint64_t left = number(); left > 0; --left) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      found.tensors.push_back({text(), tensor_of(reinterpret_cast<void*>(number())),
                               static_cast<NamedTensor::Role>(number())});
    }
    for (uint64_t left = number(); left > 0; --left) {
      const std::string name = text();
      add_unseen(found, name, text());
    }
    for (uint64_t left = number(); left > 0; --left)
      found.modules.push_back({text(), nullptr, false, [mode = number() != 0] { return mode; }});
    return found;
  }

 private:
  std::istringstream stream_;
};

inline std::string debug_answer(DebugRequest request, int flags) {
  const Options options = debug_options(flags);
  const std::string command = request.text();
  const Contents contents = request.contents();
  if (command == "table") {
    TableOptions table_options;
    if (const uint64_t width = request.number()) table_options.width = static_cast<int>(width);
    return to_string(table_of(contents, table_options, options));
  }
  if (command == "save") {
    save_contents(contents, request.text());
    return "";
  }
  const Contents expected = request.contents();
  if (command == "compare") return to_string(compare_contents(contents, expected, {}, options));
  return to_string(
      compare(contents.tensors.at(0).tensor, expected.tensors.at(0).tensor, {}, options));
}

LOVELY_END_DETAIL
