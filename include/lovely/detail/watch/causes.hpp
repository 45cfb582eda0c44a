// Keeps one event for one cause.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

/// An event of one name, before it is joined with the others.
struct Symptom {
  WatchEvent event;
  Reading::Kind of;
  /// It has been said, and has now come again.
  bool is_repeat = false;
};

class Causes {
 public:
  /// Events of one kind that begin within `reach` steps of each other have one cause.
  explicit Causes(int64_t reach) : reach_(reach) {}

  /// Takes the symptoms of one call, in the order of their tensors. Returns the new events.
  std::vector<WatchEvent> add(std::vector<Symptom> symptoms) {
    put_causes_first(symptoms);
    std::vector<size_t> fresh;
    for (Symptom& symptom : symptoms) {
      const auto index = place(std::move(symptom));
      if (index && std::count(fresh.begin(), fresh.end(), *index) == 0) fresh.push_back(*index);
    }
    std::vector<WatchEvent> events;
    events.reserve(fresh.size());
    for (const size_t index : fresh) events.push_back(causes_[index].event);
    return events;
  }

  /// Within a step, values come before the gradients that they spoil.
  std::vector<WatchEvent> events() const {
    std::vector<WatchEvent> sorted;
    sorted.reserve(causes_.size());
    for (const Cause& cause : causes_) sorted.push_back(cause.event);
    const auto rank = [](const WatchEvent& event) {
      const bool is_starved =
          event.kind == WatchEvent::Kind::Vanishing || event.kind == WatchEvent::Kind::NoGradient;
      return std::tuple(event.step, event.is_gradient, event.is_gradient && is_starved);
    };
    std::stable_sort(sorted.begin(), sorted.end(),
                     [&](const WatchEvent& a, const WatchEvent& b) { return rank(a) < rank(b); });
    return sorted;
  }

 private:
  struct Cause {
    WatchEvent event;
    int rank;
    /// Where the latest of its symptoms began.
    int64_t last;
  };

  /// Within a step, trouble goes from the weights through the activations and the loss to the
  /// gradients.
  static int rank_of(const Symptom& symptom) {
    if (symptom.event.is_gradient) return 3;
    return symptom.of == Reading::Kind::Scalar       ? 2
           : symptom.of == Reading::Kind::Activation ? 1
                                                     : 0;
  }

  static std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

  /// A gradient goes through the modules from the last to the first.
  static void put_causes_first(std::vector<Symptom>& symptoms) {
    std::vector<std::pair<std::tuple<int64_t, int, ptrdiff_t>, Symptom>> keyed;
    ptrdiff_t module = 0;
    for (size_t i = 0; i < symptoms.size(); ++i) {
      const WatchEvent& event = symptoms[i].event;
      const bool is_same = i > 0 && symptoms[i].of == Reading::Kind::Parameter &&
                           module_of(event.name) == module_of(keyed.back().second.event.name);
      module += is_same ? 0 : 1;
      keyed.emplace_back(
          std::tuple(event.step, rank_of(symptoms[i]), event.is_gradient ? -module : 0),
          symptoms[i]);
    }
    std::stable_sort(keyed.begin(), keyed.end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    for (size_t i = 0; i < symptoms.size(); ++i) symptoms[i] = std::move(keyed[i].second);
  }

  /// Returns the cause, if the symptom now leads it.
  std::optional<size_t> place(Symptom symptom) {
    WatchEvent& event = symptom.event;
    const auto is_its = [&](const Cause& cause) {
      if (cause.event.kind != event.kind) return false;
      const auto& others = cause.event.others;
      if (symptom.is_repeat)
        return cause.event.name == event.name ||
               std::count(others.begin(), others.end(), event.name) > 0;
      return cause.event.step - reach_ <= event.step && event.step <= cause.last + reach_ &&
             cause.event.name != event.name;
    };
    const auto found = std::find_if(causes_.rbegin(), causes_.rend(), is_its);
    if (symptom.is_repeat) {
      if (found != causes_.rend() && std::exchange(found->last, event.step) + 1 < event.step)
        ++found->event.repeats;
      return std::nullopt;
    }
    const int rank = rank_of(symptom);
    if (found == causes_.rend()) {
      causes_.push_back({event, rank, event.step});
      return causes_.size() - 1;
    }
    found->last = std::max(found->last, event.step);
    if (std::pair(event.step, rank) >= std::pair(found->event.step, found->rank)) {
      found->event.others.push_back(std::move(event.name));
      return std::nullopt;
    }
    event.others = std::move(found->event.others);
    event.others.insert(event.others.begin(), found->event.name);
    found->event = std::move(event);
    found->rank = rank;
    return static_cast<size_t>(causes_.rend() - found - 1);
  }

  int64_t reach_;
  std::vector<Cause> causes_;
};

LOVELY_END_DETAIL
