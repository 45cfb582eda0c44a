// The definitions of what lovely/watch.hpp declares.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/watch/activations.hpp"
#include "lovely/detail/watch/graphs.hpp"
#include "lovely/detail/watch/journal.hpp"
#include "lovely/detail/watch/json.hpp"
#include "lovely/detail/watch/logs.hpp"
#include "lovely/detail/watch/look.hpp"
#include "lovely/detail/watch/replay.hpp"
#include "lovely/detail/watch/view.hpp"
#include "lovely/watch.hpp"

LOVELY_BEGIN_DETAIL

inline WatchOptions checked(WatchOptions options) {
  check_at_least("Watch", "interval", options.interval, 1);
  check_between("Watch", "patience", options.patience, 1, INT32_MAX);
  check_at_least("Watch", "width", options.width.value_or(kNarrowestView), kNarrowestView);
  check_at_least("Watch", "height", options.height.value_or(kLowestView), kLowestView);
  if (options.low_precision) {
    const Dtype& dtype = dtype_of(*options.low_precision);
    const bool is_narrow = dtype.family == Family::Real && is_floating(dtype.scalar) &&
                           size_of(dtype.scalar) <= 2 && dtype.scalar != Scalar::E8M0;
    LOVELY_ENSURE_VALUE(
        is_narrow,
        "lovely::Watch: low_precision must be float16, bfloat16 or a signed float8 type, but got ",
        dtype.name);
  }
  return options;
}

class RunWatcher final : public Watcher {
 public:
  explicit RunWatcher(WatchOptions options)
      : options_(checked(std::move(options))),
        logs_(options_.tensorboard, options_.json),
        journal_(blank_journal()),
        logged_until_(replay_log(options_.json, INT64_MAX, journal_)) {}

  bool is_due(int64_t step, const std::string& call) override {
    check_at_least("Watch::add", "step", step, 0);
    if (options_.interval == 1) return true;
    const ProcessLock lock;
    if (looks_.size() >= kMostWatched && looks_.count(call) == 0) return true;
    int64_t& last = looks_.try_emplace(call, step).first->second;
    if (step % options_.interval != 0 && step != last && std::abs(step - last) < options_.interval)
      return false;
    last = step;
    return true;
  }

  void add(int64_t step, const std::string& name, Contents contents, bool is_due,
           std::optional<int64_t> unit_dim) override {
    if (!is_due) {
      const auto is_no_scalar = [](const NamedTensor& named) {
        return named.role != NamedTensor::Role::Plain || !named.tensor.defined() ||
               impl_of(named.tensor).has_symbolic_sizes_strides() ||
               impl_of(named.tensor).numel() != 1;
      };
      contents.tensors.erase(
          std::remove_if(contents.tensors.begin(), contents.tensors.end(), is_no_scalar),
          contents.tensors.end());
      if (contents.tensors.empty() && contents.values.empty()) return;
    }
    std::vector<Skipped> skipped;
    for (const Skipped& leaf : contents.unseen)
      skipped.push_back({path_under(name, leaf.name), leaf.reason});
    if (contents.tensors.empty() && contents.values.empty() && contents.unseen.empty())
      skipped.push_back({path_under(name, ""), "it has no tensor and no number"});
    take_in(step, skipped, [&] {
      const std::vector<NamedTensor> named = named_tensors(name, contents);
      std::vector<Reading> readings = read(named, unit_dim);
      for (size_t i = 0; i < named.size(); ++i) {
        if (readings[i].has_graph) readings[i].growing_graph = follow_graph(step, named[i]);
      }
      return readings;
    });
  }

  void add(int64_t step, const LayerReport& layers) override {
    std::vector<Skipped> skipped;
    if (!layers.problem.empty()) skipped.push_back({"the LayerTracer", layers.problem});
    take_in(step, skipped, [&] {
      std::vector<Reading> readings;
      readings.reserve(layers.rows.size());
      for (const LayerReport::Row& row : layers.rows) readings.push_back(reading_of(row));
      return readings;
    });
  }

  std::optional<int64_t> unit_dim() const override { return options_.unit_dim; }

  std::vector<WatchEvent> events() const override {
    const ProcessLock lock;
    return journal_.events();
  }

  std::string text(const std::ostream* stream) const override {
    Options options = default_options();
    if (stream != nullptr && !options.color) options.color = wants_color(*stream);
    const TerminalSize size = view_size(stream != nullptr ? terminal_size(*stream) : std::nullopt);
    const int width = options_.width.value_or(size.columns);
    const int height = options_.height.value_or(size.rows);
    const auto [journal, failure] = snapshot();
    return ViewWriter(journal, options, static_cast<size_t>(width), static_cast<size_t>(height))
        .text(failure);
  }

  std::string json() const override {
    const DefaultFloatEnvironment environment;
    return journal_json(snapshot().first).text;
  }

 private:
  template <class Read>
  void take_in(int64_t step, const std::vector<Skipped>& skipped, Read make_readings) {
    Journal::Entry entry;
    {
      const DefaultFloatEnvironment environment;
      const ErrnoGuard keep_errno;
      std::vector<Reading> readings = make_readings();
      resume_at(step);
      {
        const ProcessLock lock;
        for (const Skipped& item : skipped) journal_.skip(item.name, item.reason);
        entry = journal_.add(step, readings, std::this_thread::get_id());
      }
      logs_.write(step, readings, entry);
    }
    for (const WatchEvent& event : entry.events) {
      if (options_.on_event) options_.on_event(event);
    }
  }

  Journal blank_journal() const { return {options_.patience, options_.interval, options_.loss}; }

  /// The first step of this run tells how much of the log is its past.
  void resume_at(int64_t step) {
    if (logged_until_.exchange(-1) < step) return;
    Journal past = blank_journal();
    if (step > 0) replay_log(options_.json, step, past);
    const ProcessLock lock;
    journal_ = std::move(past);
  }

  std::pair<Journal, std::string> snapshot() const {
    const ProcessLock lock;
    return {journal_, logs_.failure()};
  }

  static std::string path_under(const std::string& name, const std::string& path) {
    return !path.empty() ? child_path(name, path) : name.empty() ? "value" : name;
  }

  static std::vector<NamedTensor> named_tensors(const std::string& name, const Contents& contents) {
    std::vector<NamedTensor> named = contents.tensors;
    for (const NamedValue& number : contents.values) {
      // The largest unsigned integers come as their digits.
      const c10::Scalar value = number.value.isString() ? std::stod(number.value.toStringRef())
                                : number.value.isBool() ? c10::Scalar(number.value.toBool() ? 1 : 0)
                                                        : number.value.toScalar();
      named.push_back(
          {number.name, unobserved([&] { return at::scalar_tensor(value, value.type()); })});
    }
    for (NamedTensor& item : named) item.name = path_under(name, item.name);
    return named;
  }

  /// A thread takes the copies out while it works on them, so that no two write to one.
  std::vector<Reading> read(const std::vector<NamedTensor>& named,
                            std::optional<int64_t> unit_dim) {
    LookOptions options{{!options_.tensorboard.empty()},
                        unit_dim ? unit_dim : options_.unit_dim,
                        options_.update_ratio,
                        default_options()};
    if (options_.low_precision)
      options.wants.low_precision = dtype_of(*options_.low_precision).scalar;
    std::vector<at::Tensor> copies(named.size());
    const auto swap_copies = [&] {
      const ProcessLock lock;
      for (size_t i = 0; i < named.size() && options_.update_ratio; ++i) {
        // Two models may have the same names.
        const bool is_registered = named[i].role == NamedTensor::Role::Parameter;
        const std::string key =
            is_registered ? fmt::format("{}", fmt::ptr(&impl_of(named[i].tensor))) + named[i].name
                          : named[i].name;
        if (copies_.count(key) > 0 || (copies[i].defined() && copies_.size() < kMostWatched))
          std::swap(copies[i], copies_[key]);
      }
    };
    swap_copies();
    std::vector<Reading> readings = look_at(named, copies, options);
    swap_copies();
    return readings;
  }

  std::optional<GrowingGraph> follow_graph(int64_t step, const NamedTensor& named) {
    GraphGrowth growth;
    const auto swap_growth = [&] {
      const ProcessLock lock;
      if (graphs_.size() < kMostWatched || graphs_.count(named.name) > 0)
        std::swap(growth, graphs_[named.name]);
    };
    swap_growth();
    const std::optional<GrowingGraph> found =
        growth.look(step, named.tensor, 2 * options_.patience);
    swap_growth();
    return found;
  }

  const WatchOptions options_;
  Logs logs_;
  // The rest needs a ProcessLock.
  Journal journal_;
  /// The highest step in the log, until the first `add`.
  std::atomic<int64_t> logged_until_;
  /// The step of the last look for each call.
  std::unordered_map<std::string, int64_t> looks_;
  std::unordered_map<std::string, at::Tensor> copies_;
  std::unordered_map<std::string, GraphGrowth> graphs_;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Watch::Watch(WatchOptions options)
    : watcher_(std::make_unique<detail::RunWatcher>(std::move(options))) {}

LOVELY_API void Watch::add(int64_t step, const std::string& name, const at::Tensor& activation,
                           int64_t unit_dim) {
  const auto rank = static_cast<int64_t>(
      detail::inspect(activation, detail::kFactsOnly,
                      [](const detail::Subject& subject) { return subject.facts.shape.size(); }));
  LOVELY_ENSURE_INDEX(-rank <= unit_dim && unit_dim < rank,
                      "lovely::Watch::add: unit_dim must be one of the tensor's ", rank,
                      " dimensions, but got ", unit_dim);
  watcher_->add(step, name, detail::Walker("Watch::add").contents_of(activation),
                watcher_->is_due(step, name), unit_dim);
}

LOVELY_API std::string to_string(const Watch& watch) {
  return detail::watcher_of(watch).text(nullptr);
}

LOVELY_API std::string to_json(const Watch& watch) { return detail::watcher_of(watch).json(); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Watch& watch) {
  return detail::write_text(stream, detail::watcher_of(watch).text(&stream));
}

}  // namespace lovely
