// The JSON of a Watch and of its log. Users store it: keys may only be added.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/watch/journal.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr std::array kReadingTypes{"scalar", "activation", "parameter", "state"};

inline Json measure_json(const std::optional<Measure>& measure) {
  if (!measure) return {};
  return Json::object({{"rms", measure->rms()},
                       {"stats", json(measure->stats)},
                       {"underflows", measure->underflows},
                       {"overflows", measure->overflows}});
}

/// A line of the log. `time` is in seconds since 1970.
inline Json reading_json(const Reading& reading, int64_t step, std::optional<double> time) {
  const bool is_scalar = reading.kind == Reading::Kind::Scalar;
  return Json::object({
      {"version", kJsonVersion},
      {"type", kReadingTypes[static_cast<size_t>(reading.kind)]},
      {"step", step},
      {"name", reading.name},
      {"time", time},
      {"value", is_scalar ? json(Value{reading.scalar()}) : Json()},
      {"values", measure_json(reading.values)},
      {"grad", measure_json(reading.gradient)},
      {"is_float", reading.is_float},
      {"is_narrow", reading.is_narrow},
      {"is_matrix", reading.is_matrix},
      {"requires_grad", reading.requires_gradient},
      {"has_graph", reading.has_graph},
      {"growing_graph",
       reading.growing_graph
           ? Json::object({{"since", reading.growing_graph->since},
                           {"memory", graph_memory_json(reading.growing_graph->memory)}})
           : Json()},
      {"units", reading.silent.empty() ? Json() : Json(reading.units())},
      {"dead_units", reading.silent.empty() ? Json() : Json(reading.silent_units())},
      {"update_ratio", reading.update},
  });
}

inline Json history_json(const History& history) {
  return Json::array(history.stretches(), [](const Stretch& stretch) {
    return Json::object({{"first", stretch.first},
                         {"last", stretch.last},
                         {"low", stretch.low},
                         {"high", stretch.high},
                         {"not_finite", stretch.is_broken}});
  });
}

inline Json journal_json(const Journal& journal) {
  const auto row_json = [](const WatchRow& row) {
    return Json::object({{"name", row.latest.name},
                         {"latest", reading_json(row.latest, row.step, std::nullopt)},
                         {"history", history_json(row.values)},
                         {"grad_history", history_json(row.gradient)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"events",
       Json::array(journal.events(),
                   [](const WatchEvent& event) { return Json::verbatim(to_json(event)); })},
      {"rows", Json::array(journal.rows(), row_json)},
      {"not_watched", json(journal.skipped())},
  });
}

LOVELY_END_DETAIL
