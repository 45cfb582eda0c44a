// Takes the stack of return addresses at an operator.
//
// Note [Known stacks]
// Unwinding takes many microseconds, but a program calls its operators from the same places again
// and again. So each thread remembers where on its stack the return addresses of a place lay. If
// those words hold the same addresses again, it is the same stack: each address says how large its
// frame is, and so where the next one lies. Where the return address is not just below a frame, as
// on AArch64, every stack is unwound.
#pragma once

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <c10/util/intrusive_ptr.h>
#include <unwind.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/sites/binaries.hpp"

namespace lovely::detail {

struct Stack : c10::intrusive_ptr_target {
  /// Innermost first.
  std::vector<uintptr_t> addresses;
  /// Equal for equal addresses, on any thread.
  size_t hash = 0;
  std::shared_ptr<const Binaries> binaries;
};

using StackRef = c10::intrusive_ptr<Stack>;

/// One for each thread. See Note [Known stacks].
class KnownStacks {
 public:
  /// The stack of this function's caller. `kind` only narrows the search.
  __attribute__((noinline)) StackRef capture(const void* kind) {
    const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    const size_t key = c10::hash_combine(frame, reinterpret_cast<uintptr_t>(kind));
    if (count_ >= kMostKnown) *this = {};
    std::vector<Known>& candidates = known_[key];
    for (const Known& known : candidates) {
      if (known.frame == frame && is_current(known)) return known.stack;
    }
    Known unwound = unwind_above(frame);
    if (is_current(unwound)) {
      candidates.push_back(unwound);
      ++count_;
    }
    return std::move(unwound.stack);
  }

 private:
  static constexpr size_t kMostKnown = 1 << 14;
  static constexpr size_t kDeepest = 256;

  /// A return address, and where it lay.
  struct Slot {
    uintptr_t place;
    uintptr_t address;
  };
  struct Known {
    uintptr_t frame;
    StackRef stack;
    std::vector<Slot> slots;
  };

  __attribute__((no_sanitize("address"))) static bool is_current(const Known& known) {
    for (const Slot *slot = known.slots.data(), *end = slot + known.slots.size(); slot != end;
         ++slot) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      if (*reinterpret_cast<const uintptr_t*>(slot->place) != slot->address) return false;
    }
    return true;
  }

  static Known unwind_above(uintptr_t frame) {
    Known known{frame, c10::make_intrusive<Stack>(), {}};
    _Unwind_Backtrace(
        [](_Unwind_Context* context, void* data) {
          auto& found = *static_cast<Known*>(data);
          std::vector<uintptr_t>& addresses = found.stack->addresses;
          const uintptr_t address = _Unwind_GetIP(context);
          const uintptr_t slot = _Unwind_GetCFA(context) - sizeof(void*);
          if (address == 0 || addresses.size() == kDeepest) return _URC_END_OF_STACK;
          if (slot <= found.frame && addresses.empty()) return _URC_NO_REASON;
          addresses.push_back(address);
          found.slots.push_back({slot, address});
          found.stack->hash = c10::hash_combine(found.stack->hash, address);
          return _URC_NO_REASON;
        },
        &known);
    known.stack->binaries = loaded_binaries();
    return known;
  }

  ska::flat_hash_map<size_t, std::vector<Known>> known_;
  size_t count_ = 0;
};

}  // namespace lovely::detail
