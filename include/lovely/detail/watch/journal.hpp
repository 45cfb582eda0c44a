// All that a Watch knows of its run. It is plain data, with no tensor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <thread>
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
  /// The thread that added it last, unless it comes from a log.
  std::thread::id thread = {};
  /// The last step at which it had a NaN or an Inf.
  int64_t broken_at = -1;
};

class Journal {
 public:
  /// `loss` is the name of the loss, or "".
  Journal(int64_t patience, int64_t interval, const std::string& loss)
      : causes_(3 * interval), around_{patience, Losses(loss)} {}

  struct Entry {
    std::vector<WatchEvent> events;
    /// The run has gone back to this step.
    bool is_restart = false;
  };

  /// Takes in the readings of one call. It drops from `readings` those that it has not kept, and
  /// may rename others.
  Entry add(int64_t step, std::vector<Reading>& readings, std::thread::id thread) {
    Entry entry;
    std::vector<size_t> places;
    places.reserve(readings.size());
    for (Reading& reading : readings) {
      const std::optional<size_t> place = admit(step, reading);
      if (!place) continue;
      if (&reading != &readings[places.size()]) readings[places.size()] = std::move(reading);
      places.push_back(*place);
    }
    readings.resize(places.size());
    std::optional<double> largest;
    for (size_t i = 0; i < readings.size(); ++i) {
      const Reading& reading = readings[i];
      if (reading.kind == Reading::Kind::Scalar && reading.is_float)
        around_.losses.consider(reading);
      if (reading.gradient && reading.kind != Reading::Kind::Scalar && !reading.is_broken())
        largest = std::max(largest, reading.gradient->rms());
      WatchRow& row = rows_[places[i]];
      // Threads may overtake each other, but one thread's steps go back only after a rollback.
      if (step < row.step && (row.thread == thread || row.thread == std::thread::id())) {
        entry.is_restart |= row.step == latest_step_;
        go_back(row, step);
      }
      if (step < row.step) continue;
      row.latest = reading;
      row.step = step;
      row.thread = thread;
    }
    if (entry.is_restart) around_.gradients = {};
    latest_step_ = entry.is_restart ? step : std::max(latest_step_, step);
    around_.largest_gradient = largest.value_or(0);
    if (largest) around_.gradients.add(*largest);

    std::vector<Symptom> symptoms;
    for (size_t i = 0; i < readings.size(); ++i) {
      Reading& reading = readings[i];
      WatchRow& row = rows_[places[i]];
      reading.follows_broken = row.broken_at == step;
      if (reading.is_broken()) row.broken_at = step;
      row.values.add(step, reading.level(), has_nan_or_inf(reading.values->stats));
      if (reading.gradient)
        row.gradient.add(step, reading.gradient->rms(), has_nan_or_inf(reading.gradient->stats));
      row.rules.check(step, reading, around_, symptoms);
    }
    if (!symptoms.empty()) entry.events = causes_.add(std::move(symptoms));
    return entry;
  }

  void skip(const std::string& name, const std::string& reason) {
    if (skipped_.size() < kMostUnwatched) skipped_.emplace(name, reason);
  }

  const std::vector<WatchRow>& rows() const { return rows_; }

  std::vector<WatchEvent> events() const { return causes_.events(); }
  const Losses& losses() const { return around_.losses; }
  int64_t patience() const { return around_.patience; }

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
  void go_back(WatchRow& row, int64_t step) {
    row.values.forget_from(step);
    row.gradient.forget_from(step);
    row.rules.start_again();
    row.step = step;
    row.broken_at = -1;
    if (LossCurve* loss = around_.losses.find(row.latest.name)) *loss = {};
  }

  /// The place of its row, which a new name gets now. A parameter of a second model gets a name of
  /// its own, such as "fc.weight#2". An optimizer's parameter gets no row if it has one under the
  /// model's name.
  std::optional<size_t> admit(int64_t step, Reading& reading) {
    if (!reading.failure.empty())
      skip(reading.name, reading.failure + ", at step " + std::to_string(step));
    if (!reading.values) return std::nullopt;
    const std::string given = reading.name;
    for (int number = 2;; ++number) {
      const auto place = places_.find(reading.name);
      if (place == places_.end()) break;
      Reading& known = rows_[place->second].latest;
      if (!reading.is_alive || !known.is_alive || known.identity == reading.identity ||
          !known.is_alive()) {
        if (reading.is_alive)
          std::tie(known.identity, known.is_alive) = std::pair(reading.identity, reading.is_alive);
        return place->second;
      }
      reading.name = given + '#' + std::to_string(number);
    }
    if (const auto twin = by_identity_.find(reading.identity.get()); twin != by_identity_.end()) {
      const bool is_an_optimizers = reading.name.find("param_groups.") != std::string::npos;
      if (is_an_optimizers && rows_[twin->second].latest.identity == reading.identity)
        return std::nullopt;
    }
    if (rows_.size() == kMostWatched) {
      skip(reading.name, "the limit is " + std::to_string(kMostWatched) + " names");
      return std::nullopt;
    }
    if (reading.identity != nullptr) by_identity_[reading.identity.get()] = rows_.size();
    places_.emplace(reading.name, rows_.size());
    rows_.push_back({reading, step});
    return rows_.size() - 1;
  }

  std::vector<WatchRow> rows_;
  std::unordered_map<std::string, size_t> places_;
  std::unordered_map<const void*, size_t> by_identity_;
  Causes causes_;
  std::map<std::string, std::string> skipped_;
  Surroundings around_;
  int64_t latest_step_ = -1;
};

LOVELY_END_DETAIL
