// Turns a stack into the program's own frames, with their source lines.
#pragma once

#include <c10/util/Type.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/sites/own_code.hpp"
#include "lovely/detail/sites/stack.hpp"
#include "lovely/detail/sites/symbols.hpp"
#include "lovely/types/site.hpp"

namespace lovely::detail {

/// Hold a SymbolLock.
struct FrameCache {
  SymbolReader reader;
  /// By the address, and the path of the binary that had it.
  std::map<std::pair<uintptr_t, std::string>, std::vector<Site>> frames;
};

LOVELY_SHARED FrameCache& frame_cache() {
  static std::atomic<FrameCache*> slot{nullptr};
  return made_once(slot);
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// "Net::forward", without the parameters.
inline std::string function_name(const std::string& symbol) {
  if (symbol.rfind("_Z", 0) != 0) return symbol.substr(0, symbol.find('.'));
  std::string name = c10::demangle(symbol.c_str());
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t at = 0; (at = name.find(kAnonymous, at)) != std::string::npos;)
    name.erase(at, kAnonymous.size());
  int depth = 0;
  for (size_t at = name.rfind(')') + 1; at-- > 0;) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, at);
  }
  return name;
}

inline std::string path_of(const Binary& binary) {
  if (!binary.path.empty() || binary.end == 0) return binary.path;
  std::error_code unknown;
  const std::string path = std::filesystem::read_symlink("/proc/self/exe", unknown).string();
  return path.empty() ? "the program" : path.substr(0, path.rfind(" (deleted)"));
}

/// Whether the line starts with a closing brace. False if the source is gone, or has changed since
/// the binary was built.
inline bool is_closing_brace(const Code::Line& line, const std::string& binary) {
  std::error_code unknown;
  if (std::filesystem::last_write_time(line.file, unknown) >
      std::filesystem::last_write_time(binary, unknown))
    return false;
  std::ifstream source(line.file);
  std::string text;
  for (int number = 0; number < line.number && source; ++number) std::getline(source, text);
  const size_t start = text.find_first_not_of(" \t");
  return source && start != std::string::npos && text[start] == '}' &&
         text.find('(') == std::string::npos;
}

/// GCC gives a call inside a braced list, as in `cat({x.log(), x})`, the last line of its function.
/// The code that follows takes the list, and has the line of the statement. 0 if there is none.
/// `depth` counts the inlined calls from the outermost.
inline int line_after(uintptr_t address, const Binary& binary, const Code& code, size_t depth) {
  constexpr uintptr_t kFarthest = 4096;
  const Code::Line& last = code.lines.rbegin()[static_cast<ptrdiff_t>(depth)];
  for (uintptr_t next = address + 1; next < std::min(address + kFarthest, binary.end); ++next) {
    const Code later = frame_cache().reader.code_at(next, binary);
    if (later.symbol != code.symbol) break;
    if (later.lines.size() <= depth) continue;
    const Code::Line& line = later.lines.rbegin()[static_cast<ptrdiff_t>(depth)];
    if (line.function == last.function && line.file == last.file && line.number < last.number)
      return line.number;
  }
  return 0;
}

/// The program's frames at one address, innermost first. Inlining makes several of one. `callee` is
/// the program's function that was called from there, or "".
inline std::vector<Site> own_frames_at(uintptr_t address, const Binary& binary,
                                       std::string callee) {
  Site bare;
  bare.binary = path_of(binary);
  bare.offset = address - binary.bias;
  if (bare.binary.empty() || is_library_binary(bare.binary)) return {};
  const Code code = frame_cache().reader.code_at(address, binary);
  const bool is_own_function = !is_library_symbol(code.symbol);
  std::vector<Site> frames;
  for (const Code::Line& line : code.lines) {
    if (is_library_file(line.file)) continue;
    Site& frame = frames.emplace_back(bare);
    // With -g1, only the symbol has the class and the namespace.
    const bool is_symbol = &line == &code.lines.back() && !code.symbol.empty();
    frame.function = function_name(is_symbol ? code.symbol : line.function);
    frame.file = line.file;
    frame.line = line.number;
    // Only a destructor is really called from a closing brace.
    if (std::exchange(callee, frame.function).find('~') == std::string::npos &&
        is_closing_brace(line, bare.binary))
      frame.line =
          line_after(address, binary, code, static_cast<size_t>(&code.lines.back() - &line));
    if (frame.line == 0) frame.why_no_line = "the compiler has kept none for this call";
  }
  // Split debug information has the line of an inlined header, but not that of its caller.
  if (frames.empty() && is_own_function &&
      (code.lines.empty() || code.lines.back().function.empty())) {
    bare.function = function_name(code.symbol);
    bare.why_no_line =
        !code.obstacle.empty() ? code.obstacle
        : code.lines.empty()
            ? "compile " + bare.binary.substr(bare.binary.rfind('/') + 1) + " with -g1 or -g"
            : "compile without -gsplit-dwarf";
    frames.push_back(std::move(bare));
  }
  return frames;
}

/// The program's frames among the innermost `depth` of the stack, innermost first.
inline std::vector<Site> own_frames(const Stack& stack, size_t depth) {
  const ErrnoGuard keep_errno;
  const SymbolLock lock;
  std::vector<Site> frames;
  // Below LibTorch's frames lie only lovely's, which a stripped program gives no name.
  const auto is_in_library = [&](uintptr_t address) {
    return is_library_binary(stack.binaries->at(address).path);
  };
  const auto end = stack.addresses.begin() + static_cast<ptrdiff_t>(depth);
  auto start = std::find_if(stack.addresses.begin(), end, is_in_library);
  if (start == end || start - stack.addresses.begin() > 8) start = stack.addresses.begin();
  for (auto each = start; each != end; ++each) {
    const uintptr_t address = *each - 1;  // A return address can belong to the next line.
    const Binary binary = stack.binaries->at(address);
    const auto key = std::pair(address, binary.path);
    auto known = frame_cache().frames.find(key);
    if (known == frame_cache().frames.end()) {
      const std::string callee = frames.empty() ? "" : frames.back().function;
      known = frame_cache().frames.emplace(key, own_frames_at(address, binary, callee)).first;
    }
    frames.insert(frames.end(), known->second.begin(), known->second.end());
    if (!frames.empty() && frames.back().function == "main") break;
  }
  return frames;
}

LOVELY_END_DETAIL
