// The storages that are alive, as the pickle that PyTorch's memory viewer reads.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/memory/lines.hpp"

LOVELY_BEGIN_DETAIL

using AnyList = c10::List<c10::IValue>;

inline AnyList any_list(std::initializer_list<c10::IValue> items = {}) {
  AnyList list(c10::AnyType::get());
  for (const c10::IValue& item : items) list.push_back(item);
  return list;
}

inline c10::IValue any_dict(std::initializer_list<std::pair<const char*, c10::IValue>> items) {
  c10::Dict<c10::IValue, c10::IValue> dict(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [key, value] : items) dict.insert(key, value);
  return dict;
}

/// Innermost first. The viewer shows names only, so the module stands in the first.
inline c10::IValue snapshot_frames(const Site& site) {
  const auto frame = [](const Site& code, const std::string& name) {
    return any_dict({{"filename", printable(code.line > 0 ? code.file : code.binary, false)},
                     {"line", code.line},
                     {"name", printable(name, false)}});
  };
  std::string name = site.function;
  if (!site.module.empty())
    add_field(name, '(' + std::string(site.is_after ? "after " : "") + site.module + ')');
  AnyList frames = any_list({frame(site, name)});
  for (const Site& caller : site.callers) frames.push_back(frame(caller, caller.function));
  return frames;
}

/// Each storage is a segment of its own, and an event in its device's trace.
inline c10::IValue snapshot_of(MemoryState& state) {
  struct Segment {
    c10::Storage storage;
    const Account* account;
    int64_t bytes;
  };
  std::vector<Segment> allocations;
  std::vector<c10::Device> devices;
  {
    const TracerLock lock(&state);
    state.sweep();
    for (const DeviceTotals& totals : state.ledger.devices()) devices.push_back(totals.device);
    for (const Ledger::Entry& entry : state.ledger.entries()) {
      if (entry.block->account->is_counted() && entry.block->bytes > 0)
        allocations.push_back({entry.storage.lock(), entry.block->account, entry.block->bytes});
    }
  }
  // The viewer opens with its first device.
  std::stable_partition(devices.begin(), devices.end(),
                        [](c10::Device device) { return !device.is_cpu(); });
  std::vector<AnyList> traces;
  while (traces.size() < devices.size()) traces.push_back(any_list());
  AnyList segments = any_list();
  std::unordered_map<const Account*, c10::IValue> stacks;
  for (const auto& [storage, account, bytes] : allocations) {
    if (!storage) continue;
    c10::IValue& frames = stacks[account];
    if (frames.isNone()) frames = snapshot_frames(site_of_account(*account, state.model.get()));
    const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(storage.data()));
    const int64_t device =
        std::find(devices.begin(), devices.end(), account->totals->device) - devices.begin();
    const c10::IValue block = any_dict({{"address", address},
                                        {"size", bytes},
                                        {"requested_size", bytes},
                                        {"state", "active_allocated"},
                                        {"frames", frames}});
    segments.push_back(any_dict({{"device", device},
                                 {"address", address},
                                 {"total_size", bytes},
                                 {"allocated_size", bytes},
                                 {"active_size", bytes},
                                 {"requested_size", bytes},
                                 {"stream", 0},
                                 {"segment_type", "large"},
                                 {"blocks", any_list({block})}}));
    traces[static_cast<size_t>(device)].push_back(any_dict({{"action", "alloc"},
                                                            {"addr", address},
                                                            {"size", bytes},
                                                            {"stream", 0},
                                                            {"frames", frames}}));
  }
  AnyList device_traces = any_list();
  for (const AnyList& trace : traces) device_traces.push_back(trace);
  return any_dict({{"segments", segments}, {"device_traces", device_traces}});
}

/// Without the tags of TorchScript's types, which only Python could read.
inline std::string plain_pickle(const c10::IValue& value) {
  std::string bytes;
  torch::jit::Pickler pickler([&](const char* data, size_t size) { bytes.append(data, size); },
                              nullptr, nullptr, nullptr, nullptr, false);
  pickler.protocol();
  pickler.pushIValue(value);
  pickler.stop();
  return bytes;
}

LOVELY_END_DETAIL
