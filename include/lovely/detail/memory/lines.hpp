// Joins the accounts that have one line and one module, which differ only in their callers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/memory/statement.hpp"

LOVELY_BEGIN_DETAIL

struct MemoryLine {
  /// Its callers are those of the account with the most bytes.
  Site site;
  Balance sum;
  double growth = 0;
  double shrinkage = 0;
};

inline Site site_of_account(const Account& account, const Model* model) {
  Site site = account.call ? site_of(*account.call, model) : Site();
  if (site.is_after && account.module == InModel::kNoModule) site.module.clear();
  site.is_after &= !site.module.empty();
  if (!account.call && account.module > 0)
    site.module = model->modules()[static_cast<size_t>(account.module)].path;
  return site;
}

inline void add_holdings(Holdings& sum, const Holdings& more) {
  for (size_t use = 0; use < sum.by_use.size(); ++use) sum.by_use[use] += more.by_use[use];
  sum.tensors += more.tensors;
}

inline void add_balance(Balance& sum, const Balance& more) {
  add_holdings(sum.account.live, more.account.live);
  add_holdings(sum.at_peak, more.at_peak);
  add_series(sum.account.bytes, more.account.bytes);
  add_series(sum.account.tensors, more.account.tensors);
  if (more.largest > sum.largest)
    std::tie(sum.largest, sum.shape) = std::tie(more.largest, more.shape);
  if (more.account.largest > sum.account.largest)
    std::tie(sum.account.largest, sum.account.shape) =
        std::tie(more.account.largest, more.account.shape);
  sum.graphs += more.graphs;
  sum.latest_graph = std::max(sum.latest_graph, more.latest_graph);
  if (more.waste.held > sum.waste.held) sum.waste = more.waste;
}

/// Largest first.
inline std::vector<MemoryLine> lines_of(Statement& statement, const Model* model) {
  const auto is_larger = [](const Balance& a, const Balance& b) {
    return a.account.live.bytes() > b.account.live.bytes();
  };
  std::stable_sort(statement.balances.begin(), statement.balances.end(), is_larger);
  std::vector<MemoryLine> lines;
  std::map<std::tuple<std::string, std::string, MemoryOrigin>, size_t> places;
  for (const Balance& balance : statement.balances) {
    Site site = site_of_account(balance.account, model);
    const auto [place, is_new] = places.emplace(
        std::tuple(site.file + to_string(site), balance.device.str(), balance.account.origin),
        lines.size());
    is_new ? lines.push_back({std::move(site), balance})
           : add_balance(lines[place->second].sum, balance);
  }
  for (MemoryLine& line : lines) {
    const Account& account = line.sum.account;
    // What was there before the tracer only seems to grow, as more of it is used.
    if (account.origin == MemoryOrigin::Earlier) continue;
    line.growth = growth_of(statement.sampled_steps, account.bytes, account.tensors);
    line.shrinkage = shrinkage_of(statement.sampled_steps, account.bytes, account.tensors);
  }
  std::stable_sort(lines.begin(), lines.end(), [&](const MemoryLine& a, const MemoryLine& b) {
    return is_larger(a.sum, b.sum);
  });
  return lines;
}

LOVELY_END_DETAIL
