// A MemoryReport as text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/format/grid.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/memory.hpp"

LOVELY_BEGIN_DETAIL

class MemoryWriter {
 public:
  explicit MemoryWriter(const MemoryReport& memory) : memory_(memory), report_(memory.options) {}

  std::string text() {
    add_verdict();
    for (const MemoryReport::Cause& cause : memory_.causes) {
      report_.add(report_.writer().alert(cause.message) + report_.name(site_clause(cause.site)));
      if (cause.kind == MemoryReport::Cause::Kind::UnusedGraph) add_callers(report_, cause.site);
      report_.add("  " + cause.advice);
    }
    for (const MemoryReport::Device& device : memory_.devices) add_device(device);
    add_rows("alive now", memory_.rows, 10, true);
    if (memory_.peak_bytes > memory_.live_bytes)
      add_rows("alive at the peak", memory_.peak_rows, 5, false);
    add_rows("not counted, by first use", memory_.uncounted_rows, 5, true);
    report_.add("");
    report_.add(
        report_.writer().muted("Left out: older tensors but for parameters, gradients and "
                               "optimizer state, and a kernel's memory that is no tensor."));
    for (const Skipped& item : memory_.not_walked)
      report_.add(report_.writer().muted("Not walked: " + report_.skipped(item)));
    advice_.add_to(report_);
    return report_.text();
  }

 private:
  using Row = MemoryReport::Row;

  static std::string size_of(int64_t bytes) { return bytes_text(static_cast<uint64_t>(bytes)); }
  static std::string pace_of(double bytes) {
    return bytes < 1 ? fmt::format("{:.2g} B", bytes) : size_of(std::llround(bytes));
  }

  /// With their sizes, or without if there is only one.
  static std::string uses_text(const MemoryReport::Uses& uses, bool with_sizes) {
    std::vector<std::pair<const char*, int64_t>> all{
        {"parameters", uses.parameters},
        {"gradients", uses.gradients},
        {"optimizer state", uses.optimizer_state},
        {"saved for backward", uses.saved_for_backward},
        {"the rest", uses.rest}};
    all.erase(
        std::remove_if(all.begin(), all.end(), [](const auto& use) { return use.second == 0; }),
        all.end());
    if (!with_sizes && uses.rest > 0 && all.size() == 1) return "";
    return join(all, ", ", [&](const auto& use) {
      return use.first + (with_sizes ? ' ' + size_of(use.second) : "");
    });
  }

  void add_verdict() {
    using Verdict = MemoryReport::Verdict;
    const std::string steps = counted(memory_.steps, "step");
    const std::string process = pace_of(memory_.process_growth) + " a step";
    if (memory_.verdict == Verdict::Steady) return report_.add("steady over " + steps);
    if (!memory_.doubt.empty())
      return add_with_site(
          report_.writer().alert("no verdict") + " after " + steps + ": " + memory_.doubt,
          "; see ");
    if (memory_.verdict == Verdict::Unknown)
      return report_.add(
          report_.writer().alert("no verdict") +
          (memory_.devices.empty()
               ? ": no operator has made or taken a tensor"
               : " after " + steps +
                     ": it takes 5, each ended by mark() or by the next run of the first layer"));
    if (memory_.verdict == Verdict::ProcessGrowing) {
      report_.add(report_.writer().alert("the process grows by " + process) +
                  ", but its tensors do not");
      const auto grows = [](const Row& row) { return row.growth > 0; };
      return report_.add(
          std::any_of(memory_.uncounted_rows.begin(), memory_.uncounted_rows.end(), grows)
              ? "  The cause may be among the tensors that are not counted, below."
              : "  The cause is the allocator or other code. Try a heap profiler, or "
                "MALLOC_ARENA_MAX=1.");
    }
    const std::string amount =
        memory_.growth > 0 ? pace_of(memory_.growth) + " a step"
                           : fmt::format("{:.3g} nodes of a graph a step", memory_.graph_growth) +
                                 (memory_.process_growth > 0 ? ", or " + process : "");
    add_with_site(report_.writer().alert("growing by " + amount), ", from ");
  }

  void add_with_site(const std::string& verdict, const char* link) {
    const Site site = memory_.site.value_or(Site());
    std::string place = code_text(site);
    if (!site.module.empty())
      add_field(place, place.empty() ? module_text(site) : '(' + module_text(site) + ')');
    report_.add(verdict + (place.empty() ? "" : link + report_.name(place)));
    add_callers(report_, site);
    advice_.note(site);
  }

  /// It spans the range of the values, so that a small leak shows beside a large model.
  std::string chart(const std::vector<int64_t>& history) const {
    const size_t width = std::min<size_t>(history.size(), 24);
    const auto [low, high] = std::minmax_element(history.begin(), history.end());
    std::string bars;
    for (size_t i = 1; i <= width; ++i)
      bars +=
          bar_glyph(1 + bar_height(history[i * history.size() / width - 1] - *low, *high - *low, 7),
                    memory_.options.ascii);
    return ", steps " + size_of(*low) + " |" + bars + "| " + size_of(*high);
  }

  void add_device(const MemoryReport::Device& device) {
    if (device.peak_bytes == 0) return;
    report_.add("");
    report_.add(fmt::format("{}: {} alive, {} at the peak", report_.name(device.name),
                            size_of(device.live_bytes), size_of(device.peak_bytes)) +
                (device.history.size() > 1 ? chart(device.history) : ""));
    if (device.live_bytes > 0) report_.add("  now   " + uses_text(device.live, true));
    if (device.peak_bytes > device.live_bytes)
      report_.add("  peak  " + uses_text(device.at_peak, true));
  }

  std::string place_of(const Row& row) {
    advice_.note(row.site);
    std::string place = report_.name(to_string(row.site));
    if (row.origin == Row::Origin::Earlier) add_field(place, "(before the tracer)");
    if (row.origin == Row::Origin::Borrowed) add_field(place, "(borrowed)");
    return place;
  }

  /// The largest rows, and as many more that grow.
  void add_rows(const char* title, const std::vector<Row>& rows, int64_t most, bool with_growth) {
    if (rows.empty()) return;
    Grid grid({{title},
               {"device"},
               {"bytes", true},
               {"tensors", true},
               {"shape"},
               {"a step", true},
               {"use"}});
    int64_t shown = 0;
    int64_t hidden_bytes = 0;
    for (const Row& row : rows) {
      const bool grows = with_growth && row.growth > 0;
      if (shown >= (grows ? 2 * most : most)) {
        hidden_bytes += row.bytes;
        continue;
      }
      ++shown;
      const std::string place = place_of(row);
      grid.add_row({{place.empty() ? "(unknown)" : place},
                    {memory_.devices.size() > 1 ? report_.name(row.device) : ""},
                    {size_of(row.bytes)},
                    {count_text(row.tensors)},
                    {shape_text(row.shape)},
                    {grows ? '+' + pace_of(row.growth) : "", grows},
                    {uses_text(row.uses, false)}});
    }
    if (const int64_t hidden = static_cast<int64_t>(rows.size()) - shown; hidden > 0)
      grid.add_note("... " + size_of(hidden_bytes) + " at " + counted(hidden, "more site"));
    report_.add("");
    grid.write(report_);
  }

  const MemoryReport& memory_;
  Report report_;
  LineAdvice advice_;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const MemoryReport& report) {
  return detail::MemoryWriter(report).text();
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const MemoryReport& report) {
  return detail::write_colored(stream, report);
}

}  // namespace lovely
