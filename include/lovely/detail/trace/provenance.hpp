// Remembers where the NaN and Inf in live tensors came from.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/types/trace.hpp"

namespace lovely::detail {

enum class Bad { PosInf, NegInf, Nan };

struct Cause {
  /// From the least likely culprit to the most. A mask's -Inf is on purpose.
  enum class Rank { OnPurpose, Unknown, Made };

  Rank rank = Rank::Unknown;
  /// For an Inf, the call that made it.
  std::shared_ptr<const TracedCall> call = nullptr;
  /// For a NaN that an operator made and kept out of its results, the finding that it will become.
  std::shared_ptr<const NanFinding> held_back = nullptr;
  /// Causes are kept for whole tensors, so an Inf in one may be of these calls instead.
  std::vector<std::shared_ptr<const TracedCall>> others = {};
};

/// Keeps the likelier cause, or `kept` of two alike, and notes a few calls of the other.
inline void keep_likelier(std::optional<Cause>& kept, Cause other) {
  constexpr size_t kMostOthers = 3;
  if (!kept) kept = other;
  if (other.rank > kept->rank) std::swap(*kept, other);
  other.others.insert(other.others.begin(), other.call);
  for (const auto& call : other.others) {
    if (call && call != kept->call && kept->others.size() < kMostOthers &&
        std::find(kept->others.begin(), kept->others.end(), call) == kept->others.end())
      kept->others.push_back(call);
  }
}

/// It keeps the address from being used again, but not the memory from being freed.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

/// A span of bytes in a storage.
struct Place {
  WeakStorage storage;
  int64_t first;
  int64_t end;
  /// The tensor has every byte of the span, so writing it replaces all that was there.
  bool is_solid;
};

/// Hold a ProcessLock.
class Provenance {
 public:
  bool is_empty() const { return marks_.empty(); }

  /// The likeliest cause of a bad value at this place.
  Cause cause_of(const Place& place, Bad bad) const {
    const auto found = marks_.find(place.storage);
    if (found == marks_.end()) return {};
    std::optional<Cause> likeliest;
    for (auto mark = found->second.rbegin(); mark != found->second.rend(); ++mark) {
      if (mark->bad == bad && place.first < mark->end && mark->first < place.end)
        keep_likelier(likeliest, mark->cause);
    }
    return likeliest.value_or(Cause());
  }

  /// Forgets what a write to this place has replaced.
  void overwrite(const Place& place) {
    const auto found = marks_.find(place.storage);
    if (found == marks_.end() || !place.is_solid) return;
    std::vector<Mark>& marks = found->second;
    const auto is_covered = [&](const Mark& mark) {
      return place.first <= mark.first && mark.end <= place.end;
    };
    marks.erase(std::remove_if(marks.begin(), marks.end(), is_covered), marks.end());
    if (marks.empty()) marks_.erase(found);
  }

  void add(const Place& place, Bad bad, const Cause& cause) {
    constexpr size_t kMostForAStorage = 32;
    if (marks_.size() >= next_sweep_) sweep();
    std::vector<Mark>& marks = marks_[place.storage];
    Mark added{place.first, place.end, bad, cause};
    // With too many, the oldest of the same kind is taken into the new one.
    const auto alike = std::find_if(marks.begin(), marks.end(), [&](const Mark& mark) {
      return mark.bad == bad && mark.cause.rank == cause.rank;
    });
    if (marks.size() >= kMostForAStorage && alike != marks.end()) {
      added.first = std::min(added.first, alike->first);
      added.end = std::max(added.end, alike->end);
      marks.erase(alike);
    }
    marks.push_back(added);
  }

 private:
  struct Mark {
    int64_t first;
    int64_t end;
    Bad bad;
    Cause cause;
  };

  /// Drops the dead storages. It waits until their number has doubled, which keeps the time linear.
  void sweep() {
    for (auto entry = marks_.begin(); entry != marks_.end();) {
      entry = entry->first.expired() ? marks_.erase(entry) : std::next(entry);
    }
    next_sweep_ = 2 * marks_.size() + 64;
  }

  std::map<WeakStorage, std::vector<Mark>> marks_;
  size_t next_sweep_ = 0;
};

}  // namespace lovely::detail
