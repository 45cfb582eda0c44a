// Says whether the memory grows, from which line, and why. docs/memory.md states these rules.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/memory/lines.hpp"

LOVELY_BEGIN_DETAIL

class MemoryVerdict {
 public:
  MemoryVerdict(MemoryReport& report, const Statement& statement,
                const std::vector<MemoryLine>& lines, const Model* model)
      : report_(report), statement_(statement), lines_(lines), model_(model) {}

  void give() {
    const MemoryLine* fastest = judge_tensors();
    find_extended_graph();
    find_kept_graphs();
    find_small_views();
    find_unused_graphs();
    if (!report_.site && fastest != nullptr) report_.site = fastest->site;
    if (statement_.sampled_steps.size() < kFewestSamples || lines_.empty()) return;
    report_.verdict = Verdict::Growing;
    if (report_.growth > 0) return;
    report_.process_growth = growth_of_process();
    if (report_.graph_growth > 0) return;
    report_.verdict = report_.process_growth > 0 ? Verdict::ProcessGrowing : Verdict::Steady;
    if (report_.verdict == Verdict::Steady) find_doubt();
  }

 private:
  using Verdict = MemoryReport::Verdict;
  using Kind = MemoryReport::Cause::Kind;

  static bool is_made(const MemoryLine& line) {
    return line.sum.account.origin == MemoryOrigin::Made;
  }
  static std::string size_of(int64_t bytes) { return bytes_text(static_cast<uint64_t>(bytes)); }

  /// Returns the line that grows fastest, or null.
  const MemoryLine* judge_tensors() {
    const MemoryLine* fastest = nullptr;
    const MemoryLine* newest = nullptr;
    Series bytes;
    Series tensors;
    for (const MemoryLine& line : lines_) {
      if (!is_made(line) || replaces_another(line)) continue;
      report_.growth += line.growth;
      if (line.growth > (fastest != nullptr ? fastest->growth : 0)) fastest = &line;
      // Many sites may each add once, as when each step has a scope of its own.
      const Series& own = line.sum.account.tensors;
      const auto first =
          std::find_if(own.begin(), own.end(), [](int64_t count) { return count > 0; });
      if (line.growth > 0 || own.size() < statement_.sampled_steps.size() || first == own.end() ||
          std::count(first, own.end(), *first) < own.end() - first)
        continue;
      add_series(bytes, line.sum.account.bytes);
      add_series(tensors, own);
      if (newest == nullptr || line.sum.account.call->number > newest->sum.account.call->number)
        newest = &line;
    }
    const double of_new_sites = growth_of(statement_.sampled_steps, bytes, tensors);
    report_.growth += of_new_sites;
    return of_new_sites > (fastest != nullptr ? fastest->growth : 0) ? newest : fastest;
  }

  /// A dataset from before the tracer only seems to grow, as more of it is used. What is read from
  /// a file gets its storage by `set_`.
  static bool may_be_new(const Account& account) {
    return account.origin == MemoryOrigin::Borrowed ||
           (account.call && account.call->op->name == "aten::set_");
  }

  void find_doubt() {
    for (const MemoryLine& line : lines_) {
      Series tensors = line.sum.account.tensors;
      tensors.resize(statement_.sampled_steps.size());
      const bool is_in_doubt = is_made(line) ? line.growth == 0 && may_rise_again(tensors)
                                             : line.growth > 0 && may_be_new(line.sum.account);
      if (!is_in_doubt) continue;
      report_.verdict = Verdict::Unknown;
      report_.doubt = is_made(line)
                          ? "tensors have piled up twice, and may do so again; run for longer"
                          : "more and more tensors that no operator has made are alive, as from a "
                            "file or from_blob";
      report_.site = line.site;
      return;
    }
  }

  /// It fills a buffer as it pushes out what another line has made.
  bool replaces_another(const MemoryLine& line) const {
    return line.growth > 0 &&
           std::any_of(lines_.begin(), lines_.end(), [&](const MemoryLine& other) {
             return is_made(other) && other.sum.device == line.sum.device &&
                    other.shrinkage > 0.8 * line.growth && line.growth > 0.8 * other.shrinkage;
           });
  }

  double growth_of_process() const {
    const Series& resident = statement_.resident_bytes;
    std::optional<Stint> stint = rising_stint(resident, std::min<size_t>(5, resident.size() - 1));
    if (!stint) stint = climbing_stint(resident);
    Series rest = resident;
    for (const MemoryLine& line : lines_) {
      if (is_made(line) && line.sum.device.is_cpu()) add_series(rest, line.sum.account.bytes, -1);
    }
    // The record of the run keeps the call of each node that has not run yet.
    const int64_t own = std::clamp<int64_t>(statement_.waiting_nodes, 0, 1 << 17) * 256;
    const auto at = [&](size_t eighths) {
      return rest.begin() + static_cast<ptrdiff_t>(rest.size() * eighths / 8);
    };
    const int64_t rise = *std::min_element(at(7), at(8)) - *std::min_element(at(3), at(5));
    return rise > (4 << 20) + own ? std::max(0.0, slope(statement_.sampled_steps, rest, stint)) : 0;
  }

  void add(Kind kind, std::string message, std::string advice, Site site, bool is_why_it_grows) {
    if (is_why_it_grows && !report_.site) report_.site = site;
    report_.causes.push_back({kind, std::move(message), std::move(advice), std::move(site)});
  }

  /// The share of the growth that lies in saved tensors, and in tensors with a graph.
  double growth_in_graphs() const {
    double growth = 0;
    for (const MemoryLine& line : lines_) {
      const Holdings& live = line.sum.account.live;
      if (is_made(line) && (2 * live.by_use[static_cast<size_t>(Use::Saved)] > live.bytes() ||
                            2 * line.sum.graphs > live.tensors))
        growth += line.growth;
    }
    return report_.growth > 0 ? growth / report_.growth : 0;
  }

  void find_extended_graph() {
    const CountedCalls& calls = statement_.extenders;
    if (statement_.graph_age < 4 || statement_.graph_nodes == 0 || calls.empty()) return;
    const auto most =
        std::max_element(calls.begin(), calls.end(), [](const auto& a, const auto& b) {
          return std::pair(a.second.count, b.second.call->number) <
                 std::pair(b.second.count, a.second.call->number);
        });
    const double pace = statement_.sampled_steps.size() < kFewestSamples
                            ? 0
                            : slope(statement_.sampled_steps, statement_.graph_ages,
                                    rising_stint(statement_.graph_ages, 3));
    report_.graph_growth = pace * static_cast<double>(statement_.graph_nodes) /
                           static_cast<double>(statement_.graph_age + 1);
    add(Kind::GraphExtended,
        fmt::format("a graph of {} steps and {} is alive, and is extended",
                    statement_.graph_age + 1, counted(statement_.graph_nodes, "node")),
        "Use detach() or item() on what you carry over, such as a sum of losses or a hidden state.",
        site_of(*most->second.call, model_),
        report_.growth > 0 ? growth_in_graphs() > 0.5 : report_.graph_growth > 0);
  }

  /// The last of the growing tensors with a graph is what the program keeps, and its graph the
  /// rest.
  void find_kept_graphs() {
    const MemoryLine* last = nullptr;
    for (const MemoryLine& line : lines_) {
      // A loss shares its line with the few tensors that it has saved.
      if (is_made(line) && line.growth > 0 && 8 * line.sum.graphs > line.sum.account.live.tensors &&
          (last == nullptr || line.sum.latest_graph > last->sum.latest_graph))
        last = &line;
    }
    if (last == nullptr || report_.graph_growth > 0) return;
    add(Kind::GraphKept, counted(last->sum.graphs, "tensor") + " are kept with their graphs",
        "Keep their detach() or item() instead.", last->site, growth_in_graphs() > 0.5);
  }

  void find_small_views() {
    int said = 0;
    for (const MemoryLine& line : lines_) {
      const ViewWaste& waste = line.sum.waste;
      if (waste.held < (line.growth > 0 ? 1 : 1 << 20) || ++said > 3) continue;
      add(Kind::SmallView,
          fmt::format("{} of views keep {} alive", size_of(waste.used), size_of(waste.held)),
          "Keep a clone() of the view, since a view holds the whole storage.",
          site_of(*waste.views.call, model_),
          report_.growth > 0 && line.growth > report_.growth / 2);
    }
  }

  /// A pass can have several first layers. Those that one line of the program calls are one cause.
  void find_unused_graphs() {
    std::vector<CountedCall> calls;
    for (const auto& [stack, each] : statement_.unused_graphs) calls.push_back(each);
    std::sort(calls.begin(), calls.end(), [](const CountedCall& a, const CountedCall& b) {
      return std::pair(b.count, a.call->number) < std::pair(a.count, b.call->number);
    });
    std::set<std::string> said;
    for (size_t i = 0; i < std::min<size_t>(calls.size(), 64) && said.size() < 3; ++i) {
      Site site = site_of(*calls[i].call, model_);
      const Site& outermost = site.callers.empty() ? site : site.callers.back();
      if (calls[i].count < 2 ||
          !said.insert(fmt::format("{}:{}", outermost.file, outermost.line)).second)
        continue;
      add(Kind::UnusedGraph,
          fmt::format("at least {} passes have recorded a graph that no backward pass has used",
                      calls[i].count),
          "Run them under a torch::NoGradGuard.", std::move(site), false);
    }
  }

  MemoryReport& report_;
  const Statement& statement_;
  const std::vector<MemoryLine>& lines_;
  const Model* model_;
};

LOVELY_END_DETAIL
