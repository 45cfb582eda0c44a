// The definitions of what lovely/memory.hpp declares.
#pragma once

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/disk/replace_file.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/memory/listener.hpp"
#include "lovely/detail/memory/snapshot.hpp"
#include "lovely/detail/memory/verdict.hpp"
#include "lovely/memory.hpp"

LOVELY_BEGIN_DETAIL

/// Enters the model's tensors and their gradients, which are older than the tracer.
inline void book_model(MemoryState& state) {
  for (const Model::Tensor& tensor : state.model->tensors()) {
    const auto book = [&](const at::Tensor& whole, Use use) {
      for_each_holder(whole, [&](const at::Tensor& t) {
        if (state.ledger.find(storage_of(t)) != nullptr) return;
        const MemoryOrigin origin = is_borrowed(t) ? MemoryOrigin::Borrowed : MemoryOrigin::Earlier;
        note_shape(
            state.ledger.add(
                t, state.ledger.account(0, {}, tensor.owners[0], origin, t.storage().device()),
                use),
            t);
      });
    };
    const at::Tensor t = tensor_behind(tensor.weak);
    book(t, Use::Parameter);
    if (t.defined() && stored_node_of(t) == nullptr) book(gradient_of_leaf(t), Use::Gradient);
  }
  state.ledger.sweep();
}

inline MemoryReport::Uses uses_of(const Holdings& holdings) {
  const auto& bytes = holdings.by_use;
  return {bytes[0], bytes[1], bytes[2], bytes[3], bytes[4]};
}

inline void add_memory_rows(MemoryReport& report, const std::vector<MemoryLine>& lines) {
  for (const MemoryLine& line : lines) {
    const Account& account = line.sum.account;
    const auto row = [&](const Holdings& holdings, const SmallShape& shape) {
      return MemoryReport::Row{
          line.site,        line.sum.device.str(),        account.origin, holdings.bytes(),
          holdings.tensors, {shape.begin(), shape.end()}, line.growth,    uses_of(holdings)};
    };
    if (account.live.bytes() > 0)
      (account.is_counted() ? report.rows : report.uncounted_rows)
          .push_back(row(account.live, line.sum.shape));
    if (account.is_counted() && line.sum.at_peak.bytes() > 0)
      report.peak_rows.push_back(row(line.sum.at_peak, account.shape));
  }
  std::stable_sort(report.peak_rows.begin(), report.peak_rows.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
}

inline void add_memory_devices(MemoryReport& report, const Statement& statement) {
  for (const DeviceTotals& totals : statement.devices) {
    Holdings live;
    Holdings at_peak;
    Series history(statement.sampled_steps.size());
    for (const Balance& balance : statement.balances) {
      if (balance.device != totals.device || !balance.account.is_counted()) continue;
      add_holdings(live, balance.account.live);
      add_holdings(at_peak, balance.at_peak);
      add_series(history, balance.account.bytes);
    }
    report.devices.push_back(
        {totals.device.str(), totals.live, totals.peak, uses_of(live), uses_of(at_peak), history});
    report.live_bytes += totals.live;
    report.peak_bytes += totals.peak;
  }
}

inline MemoryReport memory_report(Statement statement, const MemoryState& state) {
  const DefaultFloatEnvironment environment;
  const std::vector<MemoryLine> lines = lines_of(statement, state.model.get());
  MemoryReport report;
  add_memory_devices(report, statement);
  add_memory_rows(report, lines);
  MemoryVerdict(report, statement, lines, state.model.get()).give();
  report.steps = statement.steps;
  report.sampled_steps = statement.sampled_steps;
  report.not_walked = state.not_walked;
  report.options = state.printing;
  return report;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API MemoryTracer::MemoryTracer(std::nullptr_t /*tag*/, const detail::Contents& model)
    : state_(std::make_shared<detail::MemoryState>()) {
  state_->printing = detail::report_options("MemoryTracer", default_options());
  state_->not_walked = model.unseen;
  if (!model.is_unknown) {
    state_->model = std::make_shared<detail::Model>(model);
    detail::book_model(*state_);
  }
  const auto listener = std::make_shared<detail::MemoryListener>(state_);
  detail::start_listening("MemoryTracer", listener);
  state_->listener = listener.get();
}

LOVELY_API MemoryTracer::~MemoryTracer() { detail::stop_listening(state_->listener); }

LOVELY_API void MemoryTracer::mark() {
  const detail::TracerLock lock(state_.get());
  state_->end_steps_by(detail::StepEnd::Mark);
  state_->end_step();
}

LOVELY_API MemoryReport MemoryTracer::report() const {
  return detail::memory_report(detail::statement_of(*state_), *state_);
}

LOVELY_API void detail::keep_last_step(MemoryTracer& tracer) {
  tracer.state_->keeps_last_step = true;
}

LOVELY_API MemoryReport detail::report_of_last_step(const MemoryTracer& tracer) {
  std::shared_ptr<const Statement> last;
  {
    const TracerLock lock(tracer.state_.get());
    last = tracer.state_->last_step;
  }
  return last ? memory_report(*last, *tracer.state_) : tracer.report();
}

LOVELY_API void MemoryTracer::save_snapshot(const std::filesystem::path& path) const {
  const std::string bytes = detail::plain_pickle(detail::snapshot_of(*state_));
  try {
    detail::replace_file(path, [&](std::FILE* file) {
      if (std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size()) detail::throw_errno();
    });
  } catch (const std::runtime_error& error) {
    LOVELY_ENSURE(false, "lovely::MemoryTracer::save_snapshot: could not write ",
                  detail::quoted_path(path), ": ", detail::printable(error.what(), false));
  }
}

}  // namespace lovely
