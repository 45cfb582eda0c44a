// Where TorchScript's interpreter is, on this thread.
#pragma once

#include <c10/util/intrusive_ptr.h>
#include <torch/csrc/jit/frontend/source_range.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

struct ScriptStack : c10::intrusive_ptr_target {
  /// Innermost first. The field `filename` holds the function's name.
  std::vector<torch::jit::StackEntry> entries;
  /// The names of the modules whose methods are running, outermost first. A container whose items
  /// are called directly, such as a ModuleList, is not among them.
  std::vector<std::string> modules;
  /// The interpreter knows the name of each.
  bool is_named = true;
  /// They are the frames of Python itself, with no TorchScript among them.
  bool is_eager = false;
};

using ScriptStackSource = c10::intrusive_ptr<ScriptStack> (*)();

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// Null outside TorchScript.
inline c10::intrusive_ptr<ScriptStack> current_script_stack() {
  std::vector<torch::jit::StackEntry> entries = torch::jit::currentCallstack();
  if (entries.empty()) return {};
  auto stack = c10::make_intrusive<ScriptStack>();
  stack->entries = std::move(entries);
  // A method reads "name(Class)::forward". A free function has no such name.
  for (const std::string& frame : torch::jit::currentModuleHierarchy()) {
    const size_t end = frame.find('(');
    const std::string name = end == std::string::npos ? "" : frame.substr(0, end);
    if (name.find("UNKNOWN") != std::string::npos) stack->is_named = false;
    if (!name.empty() && name != "TOP" && name != "SELF" && name.find("::") == std::string::npos)
      stack->modules.push_back(name);
  }
  return stack;
}

/// The file and the line in Python. A saved model has code of its own, which leads back to those.
inline std::pair<std::string, int> python_line_of(const torch::jit::SourceRange& range) {
  const auto original = range.findSourceRangeThatGenerated();
  const auto place = (original ? *original : range).file_line_col();
  if (!place) return {"", 0};
  return {std::get<0>(*place), static_cast<int>(std::get<1>(*place))};
}

LOVELY_END_DETAIL
