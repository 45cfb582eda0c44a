// The JSON of what lovely/types/memory.hpp declares. Users store it: keys may only be added.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/memory.hpp"

LOVELY_BEGIN_DETAIL

inline Json uses_json(const MemoryReport::Uses& uses) {
  return Json::object({{"parameters", uses.parameters},
                       {"gradients", uses.gradients},
                       {"optimizer_state", uses.optimizer_state},
                       {"saved_for_backward", uses.saved_for_backward},
                       {"rest", uses.rest}});
}

inline Json memory_row_json(const MemoryReport::Row& row) {
  constexpr std::array kOrigins{"made", "earlier", "outside", "borrowed"};
  return Json::object({{"site", site_json(row.site)},
                       {"device", row.device},
                       {"origin", kOrigins[static_cast<size_t>(row.origin)]},
                       {"bytes", row.bytes},
                       {"tensors", row.tensors},
                       {"shape", Json::array(row.shape)},
                       {"growth", row.growth},
                       {"uses", uses_json(row.uses)}});
}

inline Json memory_device_json(const MemoryReport::Device& device) {
  return Json::object({{"name", device.name},
                       {"live_bytes", device.live_bytes},
                       {"peak_bytes", device.peak_bytes},
                       {"live", uses_json(device.live)},
                       {"at_peak", uses_json(device.at_peak)},
                       {"history", Json::array(device.history)}});
}

inline Json memory_cause_json(const MemoryReport::Cause& cause) {
  constexpr std::array kKinds{"graph_extended", "graph_kept", "small_view", "unused_graph"};
  return Json::object({{"kind", kKinds[static_cast<size_t>(cause.kind)]},
                       {"message", cause.message},
                       {"advice", cause.advice},
                       {"site", site_json(cause.site)}});
}

inline Json memory_json(const MemoryReport& report) {
  constexpr std::array kVerdicts{"unknown", "steady", "growing", "process_growing"};
  return Json::object({
      {"version", kJsonVersion},
      {"verdict", kVerdicts[static_cast<size_t>(report.verdict)]},
      {"doubt", report.doubt.empty() ? Json() : Json(report.doubt)},
      {"growth", report.growth},
      {"process_growth", report.process_growth},
      {"graph_growth", report.graph_growth},
      {"site", report.site ? site_json(*report.site) : Json()},
      {"causes", Json::array(report.causes, memory_cause_json)},
      {"live_bytes", report.live_bytes},
      {"peak_bytes", report.peak_bytes},
      {"devices", Json::array(report.devices, memory_device_json)},
      {"rows", Json::array(report.rows, memory_row_json)},
      {"peak_rows", Json::array(report.peak_rows, memory_row_json)},
      {"uncounted_rows", Json::array(report.uncounted_rows, memory_row_json)},
      {"steps", report.steps},
      {"sampled_steps", Json::array(report.sampled_steps)},
      {"not_walked", json(report.not_walked)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const MemoryReport& report) {
  return detail::memory_json(report).text;
}

}  // namespace lovely
