// Turns a stack into the program's own frames, with their source lines.
#pragma once

#include <c10/util/Type.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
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

/// The program's frames at one address, innermost first. Inlining makes several of one.
inline std::vector<Site> own_frames_at(uintptr_t address, const Binary& binary) {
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
    if (line.number == 0) frame.why_no_line = "the compiler merged this call with another";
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
    if (known == frame_cache().frames.end())
      known = frame_cache().frames.emplace(key, own_frames_at(address, binary)).first;
    frames.insert(frames.end(), known->second.begin(), known->second.end());
    if (!frames.empty() && frames.back().function == "main") break;
  }
  return frames;
}

LOVELY_END_DETAIL
