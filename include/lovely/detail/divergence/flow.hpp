// Follows which output was computed from which, by the memory that they lie in.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

/// What the flow needs of a tensor. It is found without the lock, because a tensor may run the
/// program's code.
struct Measured {
  explicit Measured(const at::Tensor& t) : tensor(t), epsilon(epsilon_of(dtype_of(t))) {
    if (impl_of(t).has_symbolic_sizes_strides()) return;
    numel = t.numel();
    if (storage_of(t) != nullptr && !t.is_nested()) offset = t.storage_offset();
  }

  at::Tensor tensor;
  double epsilon;
  int64_t offset = 0;
  int64_t numel = 0;
};

/// Adds the calls and the outputs to a record. Hold a TracerLock.
class Flow {
 public:
  explicit Flow(Record& record) : record_(record) {}

  void mark_as_reference(const Measured& place, bool is_reference) {
    memory_at(place).is_reference = is_reference;
  }

  /// The output that an argument is, and whether it is met for the first time. A tensor that is
  /// filled in parts is new after each write, but not to an operator that only `takes_a_part`.
  std::pair<size_t, bool> argument(const Measured& place, bool takes_a_part) {
    Memory& memory = memory_at(place);
    if (const auto view = memory.views.find({place.offset, place.numel});
        view != memory.views.end())
      return {view->second, false};
    if (memory.writer && takes_a_part) return {*memory.writer, false};
    // Memory that was only allocated has been filled by a kernel that is no operator, most likely
    // from what was computed last.
    const std::optional<size_t> source = memory.writer         ? memory.writer
                                         : memory.is_allocated ? last_computed_
                                                               : std::nullopt;
    record_.calls.push_back({{}, source ? std::vector{*source} : std::vector<size_t>()});
    const size_t index = add(place, source ? record_.outputs[*source].epsilon : 0);
    record_.outputs[index].is_reference = memory.is_reference && !memory.writer;
    record_.outputs[index].is_computed = source.has_value();
    return {index, true};
  }

  void allocated(const Measured& place) {
    Memory& memory = memory_at(place);
    memory.writer.reset();
    memory.views.clear();
    memory.is_allocated = true;
  }

  /// Adds a call and its outputs, of which the first `written` are arguments that it wrote to.
  /// Returns the index of the first.
  size_t call(const CallRef& call, std::vector<size_t> arguments,
              const std::vector<Measured>& outputs, size_t written) {
    double epsilon = 0;
    for (const size_t index : arguments)
      epsilon = std::max(epsilon, record_.outputs[index].epsilon);
    const Output first = arguments.empty() ? Output{} : record_.outputs[arguments[0]];
    const bool has_arguments = !arguments.empty();
    // A write to a part leaves the rest of the memory as the last writer made it.
    for (size_t i = 0; i < written; ++i) {
      if (const auto writer = memory_at(outputs[i]).writer) arguments.push_back(*writer);
    }
    record_.calls.push_back({call, std::move(arguments)});
    const size_t start = record_.outputs.size();
    for (size_t i = 0; i < outputs.size(); ++i) {
      Memory& memory = memory_at(outputs[i]);
      const bool is_view = i >= written && (memory.writer || !memory.views.empty());
      if (!is_view) memory.views.clear();
      const size_t index = add(outputs[i], epsilon);
      Output& output = record_.outputs[index];
      if (!is_view) memory.writer = index;
      if (has_arguments && (is_view || is_copy(call->op->name))) {
        output.is_reference = first.is_reference;
        if (first.numel == output.numel) output.original = first.original;
        output.is_computed = is_view && first.is_computed && first.numel != output.numel;
      } else {
        output.is_computed = i == 0 && !call->op->role.only_moves;
        last_computed_ = index;
      }
    }
    return start;
  }

 private:
  struct Memory {
    std::optional<size_t> writer;
    /// The outputs that lie in it since the last write, by their offsets and counts.
    std::map<std::pair<int64_t, int64_t>, size_t> views;
    bool is_allocated = false;
    bool is_reference = false;
  };

  static bool is_copy(std::string_view op) {
    constexpr std::string_view kCopies[] = {"aten::clone",   "aten::contiguous", "aten::flatten",
                                            "aten::reshape", "aten::to",         "aten::_to_copy",
                                            "aten::type_as"};
    return std::find(std::begin(kCopies), std::end(kCopies), op) != std::end(kCopies);
  }

  Memory& memory_at(const Measured& place) {
    return *memories_.update(place.tensor, [](Memory& memory) { return &memory; });
  }

  size_t add(const Measured& place, double epsilon) {
    const size_t index = record_.outputs.size();
    record_.outputs.push_back({record_.calls.size() - 1, index, place.numel, place.epsilon,
                               std::max(epsilon, place.epsilon)});
    return memory_at(place).views[{place.offset, place.numel}] = index;
  }

  Record& record_;
  StorageMap<Memory> memories_;
  std::optional<size_t> last_computed_;
};

LOVELY_END_DETAIL
