// Gathers the operators of a pass into the rows of its report.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/layers/state.hpp"
#include "lovely/types/layers.hpp"

LOVELY_BEGIN_DETAIL

class RowBuilder {
 public:
  /// Without `has_lines`, a site has only its module.
  RowBuilder(const LayerState& state, std::vector<LayerCall> calls, bool has_lines)
      : state_(state), calls_(std::move(calls)), has_lines_(has_lines) {}

  std::vector<LayerReport::Row> rows() {
    for (size_t i = 0; i < calls_.size(); ++i) {
      const LayerCall& call = calls_[i];
      if (!is_shown(i)) {
        // The weights of a layer may be computed from its parameters, as with a weight norm.
        if (call.place.source == InModel::Source::Weights) prepared_.push_back(&call);
        continue;
      }
      has_begun_ |= call.place.is_exact;
      Site site = module_of(*call.call, state_.model.get());
      // What leads to the first module comes after the pass before, which is of no interest.
      if (!has_begun_ && site.is_after) site = {};
      if (!group_.empty() && !continues_group(call, site)) finish_group();
      group_.push_back(&call);
      site_ = std::move(site);
      for (const LayerCall* preparing : std::exchange(prepared_, {})) {
        if (preparing->place.module == call.place.module) helpers_.push_back(preparing);
      }
    }
    if (!group_.empty()) finish_group();
    return std::move(rows_);
  }

 private:
  /// What is computed beside the activations, such as a mask, shows only if it is the model's
  /// input, is named by a scope, or has a NaN.
  bool is_shown(size_t i) const {
    const LayerCall& call = calls_[i];
    if (state_.options.every_operator) return true;
    if (call.is_view) return false;
    if (call.place.source == InModel::Source::Activation || call.place.pass == 0) return true;
    const auto is_made_by_it = [&](const LayerCall& next) {
      return next.place.starts_pass &&
             std::count(next.makers.begin(), next.makers.end(), call.call->number) > 0;
    };
    const auto next = calls_.begin() + static_cast<ptrdiff_t>(i);
    const bool is_input =
        call.place.source == InModel::Source::Outside &&
        std::any_of(next, next + std::min<ptrdiff_t>(calls_.end() - next, 16), is_made_by_it);
    return is_input || call.call->scope || has_nan(call.outputs[0].value.summary);
  }

  /// Whether its output has a NaN, an Inf that is not a mask's, and its gradient either.
  static std::tuple<bool, bool, bool> trouble_of(const LayerCall& call) {
    const LayerOutput& output = call.outputs[0];
    return {has_nan(output.value.summary),
            output.value.summary.stats && output.value.summary.stats->pos_inf > 0,
            output.grad && has_nan_or_inf(output.grad->summary)};
  }

  /// An operator at which trouble starts gets a row of its own, and so its own line.
  bool continues_group(const LayerCall& call, const Site& site) const {
    const LayerCall& last = *group_.back();
    const bool is_repeat = call.place.is_exact &&
                           call.call->stack->hash == group_[0]->call->stack->hash &&
                           call.call->op == group_[0]->call->op;
    const bool takes_them_again =
        !call.parameters.empty() && call.parameters == group_[0]->parameters;
    if (state_.model->is_unknown() &&
        (call.place.is_exact || last.place.is_exact || call.place.pass == 0))
      return false;
    return !state_.options.every_operator && !call.place.starts_pass && !takes_them_again &&
           call.follows_backward == last.follows_backward &&
           !(is_repeat && !call.call->script && call.parameters.empty()) &&
           std::tie(site.module, site.is_after, site.last_module) ==
               std::tie(site_.module, site_.is_after, site_.last_module) &&
           trouble_of(call) == trouble_of(last) && !starts_trouble(last) &&
           !ends_bad_gradient(call) && !ends_bad_gradient(last);
  }

  bool starts_trouble(const LayerCall& call) const {
    const auto [nan, inf, gradient] = trouble_of(call);
    const auto before =
        &call == calls_.data() ? std::tuple(false, false, false) : trouble_of(*(&call - 1));
    return (nan && !std::get<0>(before)) || (inf && !std::get<1>(before));
  }

  /// Its own gradient is sound, and that of its input is not: its backward has made the NaN.
  bool ends_bad_gradient(const LayerCall& call) const {
    return &call != calls_.data() && call.outputs[0].grad &&
           std::get<2>(trouble_of(*(&call - 1))) && !std::get<2>(trouble_of(call));
  }

  std::string unique_name(const LayerCall& last) {
    const std::string& op = last.call->op->name;
    const std::string brief = op.substr(op.rfind(':') + 1);
    const bool is_module = !site_.module.empty() && !site_.is_after && site_.last_module.empty() &&
                           (last.place.is_exact || !state_.options.every_operator);
    std::string name = site_.last_module.empty() ? site_.module : site_.last_module;
    if (!is_module) name += (name.empty() ? "" : ":") + brief;
    const int count = ++names_[name];
    return count == 1 ? name : name + '#' + std::to_string(count);
  }

  void finish_group() {
    const LayerCall& last = *group_.back();
    LayerReport::Row row{
        unique_name(last), has_lines_ ? site_of(*last.call, state_.model.get()) : Site(), {}, {}};
    row.site.module = site_.module;
    row.site.is_after = site_.is_after;
    row.site.last_module = site_.last_module;
    for (const LayerCall* call : group_) row.operators.push_back(call->call->op->name);
    std::set<uint32_t> parameters;
    for (const auto* calls : {&group_, &helpers_}) {
      for (const LayerCall* call : *calls) {
        row.seconds += call->seconds;
        parameters.insert(call->parameters.begin(), call->parameters.end());
      }
    }
    for (const uint32_t index : parameters) row.parameters += state_.model->tensors()[index].numel;
    const std::string name = row.name;
    for (const LayerOutput& output : last.outputs) {
      // A further result, such as an LSTM's last state, is shown if it matters.
      if (output.position > 0 && !output.grad && !has_nan(output.value.summary) &&
          !state_.options.every_operator)
        continue;
      if (output.position > 0) row.name = name + '.' + std::to_string(output.position);
      row.output = output.value.summary;
      row.grad = output.grad ? std::optional(output.grad->summary) : std::nullopt;
      row.is_grad_hidden = !output.node && may_hide_gradient(*last.call);
      row.silent_units = output.value.silent_units;
      rows_.push_back(row);
      row.parameters = 0;
      row.seconds = 0;
    }
    group_.clear();
    helpers_.clear();
  }

  const LayerState& state_;
  const std::vector<LayerCall> calls_;
  const bool has_lines_;
  bool has_begun_ = false;
  std::vector<LayerReport::Row> rows_;
  std::unordered_map<std::string, int> names_;
  /// The calls of the next row, their module, and the calls that computed their weights.
  std::vector<const LayerCall*> group_;
  Site site_;
  std::vector<const LayerCall*> helpers_;
  std::vector<const LayerCall*> prepared_;
};

LOVELY_END_DETAIL
