// Remembers where the NaN and Inf in live tensors came from.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/trace/drafts.hpp"

namespace lovely::detail {

enum class Bad { PosInf, NegInf, Nan };

struct Cause {
  /// From the least likely culprit to the most. A mask's -Inf is on purpose.
  enum class Rank { OnPurpose, Unknown, Made };

  Rank rank = Rank::Unknown;
  /// For an Inf, the call that made it.
  std::shared_ptr<const DraftCall> call = nullptr;
  /// For a NaN that an operator made and kept out of its results, the finding that it will become.
  std::shared_ptr<const DraftFinding> held_back = nullptr;
  /// Causes are kept for whole tensors, so an Inf in one may be of these calls instead.
  std::vector<std::shared_ptr<const DraftCall>> others = {};
  /// For a NaN, it lies in borrowed memory, or was copied from there.
  bool is_borrowed = false;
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

/// The bytes of its storage that a tensor spans.
struct ByteRange {
  int64_t first = 0;
  int64_t end = INT64_MAX;
  /// The tensor has every one of them, so writing it replaces all that was there.
  bool is_solid = false;
};

/// Safe on any thread.
class Provenance {
 public:
  /// Whether it knows of a bad value anywhere in the tensor's storage.
  bool knows(const at::Tensor& t) {
    bool is_known = false;
    marks_.visit(memory_of(t), [&](const Marks& marks) { is_known = !marks.empty(); });
    return is_known;
  }

  /// The likeliest cause of a bad value in that range of the tensor's storage.
  Cause cause_of(const at::Tensor& t, ByteRange range, Bad bad) {
    std::optional<Cause> likeliest;
    marks_.visit(memory_of(t), [&](const Marks& marks) {
      for (auto mark = marks.rbegin(); mark != marks.rend(); ++mark) {
        if (mark->bad == bad && range.first < mark->end && mark->first < range.end)
          keep_likelier(likeliest, mark->cause);
      }
    });
    return likeliest.value_or(Cause());
  }

  /// Forgets what a write has replaced.
  void overwrite(const at::Tensor& t, ByteRange range) {
    const auto is_covered = [&](const Mark& mark) {
      return range.is_solid && range.first <= mark.first && mark.end <= range.end;
    };
    marks_.visit(memory_of(t), [&](Marks& marks) {
      marks.erase(std::remove_if(marks.begin(), marks.end(), is_covered), marks.end());
    });
  }

  void add(const at::Tensor& t, ByteRange range, Bad bad, const Cause& cause) {
    constexpr size_t kMostForAStorage = 32;
    marks_.update(t, [&](Marks& marks) {
      Mark added{range.first, range.end, bad, cause};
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
    });
  }

 private:
  struct Mark {
    int64_t first;
    int64_t end;
    Bad bad;
    Cause cause;
  };
  using Marks = std::vector<Mark>;

  StorageMap<Marks> marks_;
};

}  // namespace lovely::detail
