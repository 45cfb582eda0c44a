// All that a Watch knows of its run. It is plain data, with no tensor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/watch/history.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/detail/watch/rules.hpp"
#include "lovely/types/skipped.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

/// These bound the memory of a run that keeps making up names.
inline constexpr size_t kMostWatched = 50'000;
inline constexpr size_t kMostUnwatched = 100;

struct WatchRow {
  /// The look with the highest step.
  Reading latest;
  int64_t step = 0;
  History values = {};
  History gradient = {};
  Rules rules = {};
};

class Journal {
 public:
  explicit Journal(int64_t patience) : around_{patience} {}

  /// Takes in the readings of one call, and returns the events that they bring. It drops from
  /// `readings` those that it has not kept.
  std::vector<WatchEvent> add(int64_t step, std::vector<Reading>& readings) {
    for (Reading& reading : std::exchange(readings, {})) {
      if (admit(step, reading)) readings.push_back(std::move(reading));
    }
    note_surroundings(readings);
    std::vector<WatchEvent> found;
    for (const Reading& reading : readings) {
      WatchRow& row = rows_[places_.at(reading.name)];
      row.values.add(step, reading.level(), has_nan_or_inf(reading.values->stats));
      if (reading.gradient)
        row.gradient.add(step, reading.gradient->rms(), has_nan_or_inf(reading.gradient->stats));
      row.rules.check(step, reading, around_, found);
    }
    events_.insert(events_.end(), found.begin(), found.end());
    return found;
  }

  void skip(const std::string& name, const std::string& reason) {
    if (skipped_.size() < kMostUnwatched) skipped_.emplace(name, reason);
  }

  const std::vector<WatchRow>& rows() const { return rows_; }

  /// Within a step, values come before the gradients that they spoil.
  std::vector<WatchEvent> events() const {
    std::vector<WatchEvent> sorted = events_;
    const auto rank = [](const WatchEvent& event) {
      const bool is_starved =
          event.kind == WatchEvent::Kind::Vanishing || event.kind == WatchEvent::Kind::NoGradient;
      return std::tuple(event.step, event.is_gradient, event.is_gradient && is_starved);
    };
    std::stable_sort(sorted.begin(), sorted.end(),
                     [&](const WatchEvent& a, const WatchEvent& b) { return rank(a) < rank(b); });
    return sorted;
  }

  std::vector<Skipped> skipped() const {
    std::vector<Skipped> all;
    for (const auto& [name, reason] : skipped_) all.push_back({name, reason});
    return all;
  }

  /// Parameters require a gradient, but none has had one.
  bool lacks_gradients() const {
    const auto wants_one = [](const WatchRow& row) {
      return row.latest.kind == Reading::Kind::Parameter && row.latest.requires_gradient;
    };
    const auto is_broken = [](const WatchRow& row) {
      return row.latest.gradient && has_nan_or_inf(row.latest.gradient->stats);
    };
    return !around_.gradients.has_begun() && std::any_of(rows_.begin(), rows_.end(), wants_one) &&
           std::none_of(rows_.begin(), rows_.end(), is_broken);
  }

 private:
  /// Makes the reading its row's latest, and gives a new name a row. An optimizer's parameter gets
  /// none if it has one under the model's name.
  bool admit(int64_t step, const Reading& reading) {
    if (!reading.failure.empty())
      skip(reading.name, reading.failure + ", at step " + std::to_string(step));
    if (!reading.values) return false;
    if (const auto place = places_.find(reading.name); place != places_.end()) {
      WatchRow& row = rows_[place->second];
      if (step == row.step && reading.identity && row.latest.identity != reading.identity) {
        skip(reading.name, "a second tensor of this name; give each model a name");
        return false;
      }
      if (step >= row.step) {
        row.latest = reading;
        row.step = step;
      }
      return true;
    }
    if (const auto twin = by_identity_.find(reading.identity.get()); twin != by_identity_.end()) {
      const bool is_an_optimizers = reading.name.find("param_groups.") != std::string::npos;
      if (is_an_optimizers && rows_[twin->second].latest.identity == reading.identity) return false;
    }
    if (rows_.size() == kMostWatched) {
      skip(reading.name, "the limit is " + std::to_string(kMostWatched) + " names");
      return false;
    }
    if (reading.identity != nullptr) by_identity_[reading.identity.get()] = rows_.size();
    places_.emplace(reading.name, rows_.size());
    rows_.push_back({reading, step});
    return true;
  }

  void note_surroundings(const std::vector<Reading>& readings) {
    std::optional<double> largest;
    for (const Reading& reading : readings) {
      if (reading.gradient && reading.kind != Reading::Kind::Scalar)
        largest = std::max(largest, reading.gradient->rms());
      if (reading.kind != Reading::Kind::Scalar || !reading.level()) continue;
      if (loss_name_.empty() && *reading.level() != 0 && is_named_loss(reading.name)) {
        loss_name_ = reading.name;
        first_loss_ = *reading.level();
      }
      if (reading.name == loss_name_)
        around_.loss_left = 1 + (*reading.level() - first_loss_) / magnitude(first_loss_);
    }
    around_.largest_gradient = largest.value_or(0);
    if (largest) around_.gradients.add(*largest);
  }

  std::vector<WatchRow> rows_;
  std::unordered_map<std::string, size_t> places_;
  std::unordered_map<const void*, size_t> by_identity_;
  std::vector<WatchEvent> events_;
  std::map<std::string, std::string> skipped_;
  Surroundings around_;
  std::string loss_name_;
  double first_loss_ = 0;
};

LOVELY_END_DETAIL
