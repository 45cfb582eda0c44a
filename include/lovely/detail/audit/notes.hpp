// The findings of an audit, before their sites are resolved.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/types/audit.hpp"

namespace lovely::detail {

using Mistake = AuditFinding::Kind;

struct AuditNote {
  Mistake kind;
  /// Null if it has no site.
  CallRef call;
  std::string message;
  std::string advice;
  std::vector<std::string> names = {};
  CallRef source = {};
};

/// It has each once, however often the loop repeats it.
class AuditNotes {
 public:
  void add(AuditNote note) {
    const auto stack_of = [](const AuditNote& each) {
      return each.call && each.call->stack ? each.call->stack->hash : 0;
    };
    const auto known = std::find_if(notes_.begin(), notes_.end(), [&](const AuditNote& each) {
      return each.kind == note.kind && each.advice == note.advice &&
             stack_of(each) == stack_of(note);
    });
    if (known == notes_.end()) {
      if (notes_.size() < kMost) notes_.push_back(std::move(note));
      return;
    }
    add_names(known->names, note.names);
  }

  static void add_names(std::vector<std::string>& names, const std::vector<std::string>& more) {
    for (const std::string& name : more) {
      if (names.size() < kMost && std::find(names.begin(), names.end(), name) == names.end())
        names.push_back(name);
    }
  }

  const std::vector<AuditNote>& all() const { return notes_; }

 private:
  static constexpr size_t kMost = 1000;

  std::vector<AuditNote> notes_;
};

}  // namespace lovely::detail
