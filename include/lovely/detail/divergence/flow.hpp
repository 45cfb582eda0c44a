// Follows which output of a run was computed from which, by the memory that they lie in.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/masks.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// What the flow needs of a tensor. It is found without the lock, because a tensor may run the
/// program's code.
struct Measured {
  explicit Measured(const at::Tensor& t) : tensor(t), epsilon(epsilon_of(dtype_of(t))) {
    if (impl_of(t).has_symbolic_sizes_strides()) return;
    numel = t.numel();
    if (storage_of(t) == nullptr || t.is_nested()) return;
    offset = t.storage_offset();
    is_contiguous = t.is_contiguous();
    axes = t.dim();
    width = axes > 0 ? t.size(-1) : 1;
  }

  at::Tensor tensor;
  double epsilon;
  int64_t offset = 0;
  int64_t numel = 0;
  int64_t axes = 0;
  int64_t width = 0;
  bool is_contiguous = false;
};

inline bool is_copy(std::string_view op) {
  constexpr std::string_view kCopies[] = {"aten::clone",   "aten::contiguous", "aten::flatten",
                                          "aten::reshape", "aten::to",         "aten::_to_copy",
                                          "aten::type_as"};
  return std::find(std::begin(kCopies), std::end(kCopies), op) != std::end(kCopies);
}

inline bool has_any_of(const std::string& op, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return op.find(part) != std::string::npos; });
}

/// The operators inside a custom autograd function, which has no name, are seen by themselves.
inline bool is_own_kernel(const std::string& op) {
  return !op.empty() && op.rfind("aten::", 0) != 0;
}

/// What was read of an output that may be a tensor of the reference.
struct Sighting {
  Sizes shape;
  Sample sample;
  /// Left out where it would not be shown: for a match, a weight or a copy.
  std::optional<Summary> summary = std::nullopt;
};

/// Outputs are known by their numbers.
using OutputList = c10::SmallVector<size_t, 3>;

struct Output {
  /// Null if no operator was seen to make it, as for an input, a weight, or what was filled in
  /// parts.
  CallRef call;
  OutputList arguments;
  /// The first output with these values: itself, unless it is a view or a copy of a whole tensor.
  size_t original;
  int64_t numel;
  int64_t width;
  const void* memory;
  /// That of its own dtype, and of the coarsest that it was computed from.
  double own_epsilon;
  double epsilon;
  /// If it is a view or a copy of a tensor from outside the run, the memory of that one.
  const void* given = nullptr;
  /// Where in that memory it starts.
  int64_t given_offset = 0;
  bool is_view = false;
  /// It is an operator's main result, and has new values.
  bool is_computed = false;
  /// It is a view with the values of its original in their order, so it needs no look.
  bool is_plain_view = false;
  /// It is a given tensor that an earlier pass has met.
  bool is_old = false;
  /// A kernel that is no operator has filled it.
  bool is_filled_unseen = false;
  /// If it is the counterpart of a layer, its error as that, and the layer's place in its pass.
  std::optional<double> taken = std::nullopt;
  size_t entry = 0;
  bool is_input = false;
  /// It is a match that the replay could not judge.
  bool lacks_replay = false;
  bool breaks_replay = false;
  bool ends_attention = false;
  std::shared_ptr<const Sighting> seen = nullptr;
  /// Set for an attention whose mask is checked.
  std::shared_ptr<const KeyCounts> keys = nullptr;

  std::string op() const { return call ? call->op->name : ""; }
};

/// It keeps the outputs of the latest passes, and no tensor. Hold a TracerLock.
class Flow {
 public:
  size_t begin() const { return begin_; }
  size_t end() const { return begin_ + outputs_.size(); }
  bool has(size_t id) const { return id >= begin_; }
  Output& operator[](size_t id) { return outputs_[id - begin_]; }
  const Output& operator[](size_t id) const { return outputs_[id - begin_]; }

  /// The number of the original, or its own if that one is forgotten.
  size_t original(size_t id) const { return has((*this)[id].original) ? (*this)[id].original : id; }

  /// The operator that gave the original, or null.
  const Operator* maker_of(size_t id) const {
    const CallRef& call = (*this)[original(id)].call;
    return call ? call->op : nullptr;
  }

  void forget_before(size_t id) {
    for (; begin_ < id; ++begin_) outputs_.pop_front();
  }

  /// The output that an argument is, and whether it is met for the first time. A tensor that is
  /// filled in parts is new after each write, but not to an operator that only `takes_a_part`.
  std::pair<size_t, bool> argument(const Measured& place, bool takes_a_part) {
    Memory& memory = memory_at(place);
    for (const View& view : memory.views) {
      if (view.offset == place.offset && view.numel == place.numel && has(view.id))
        return {view.id, false};
    }
    if (memory.writer && has(*memory.writer) && takes_a_part) return {*memory.writer, false};
    // Memory that was only allocated has been filled by a kernel that is no operator, most likely
    // from what was computed last. Integers are more likely a list of the program's.
    const bool is_of_kernel = !memory.writer && memory.is_allocated;
    const std::optional<size_t> source = is_of_kernel ? last_computed_ : memory.writer;
    const bool is_list = is_of_kernel && place.epsilon == 0;
    const bool is_known = source && has(*source);
    Output& output = add(memory, place, {}, is_known ? OutputList{*source} : OutputList(),
                         is_known && !is_list ? (*this)[*source].epsilon : 0);
    output.is_computed = is_known;
    output.is_filled_unseen = is_known && is_of_kernel && !is_list;
    if (!memory.writer && !memory.is_allocated) output.given = output.memory;
    output.given_offset = place.offset;
    output.is_old = std::exchange(memory.is_met, true) && output.given != nullptr;
    return {output.original, true};
  }

  void allocated(const Measured& place) { memory_at(place) = {std::nullopt, {}, true}; }

  /// Adds the outputs of a call, which are arguments if it `writes`. Returns the first.
  size_t call(const CallRef& call, OutputList arguments, c10::ArrayRef<Measured> outputs,
              bool writes) {
    arguments.erase(
        std::remove_if(arguments.begin(), arguments.end(), [&](size_t id) { return !has(id); }),
        arguments.end());
    double epsilon = 0;
    for (const size_t id : arguments) epsilon = std::max(epsilon, (*this)[id].epsilon);
    const Output* first = arguments.empty() ? nullptr : &(*this)[arguments[0]];
    const size_t start = end();
    for (const Measured& place : outputs) {
      Memory& memory = memory_at(place);
      // A write to a part leaves the rest of the memory as the last writer made it.
      if (writes && memory.writer && has(*memory.writer)) arguments.push_back(*memory.writer);
      const bool is_view = !writes && (memory.writer || !memory.views.empty());
      const bool was_contiguous =
          std::any_of(memory.views.begin(), memory.views.end(), [&](const View& view) {
            return view.offset == place.offset && view.numel == place.numel && view.is_contiguous &&
                   has(view.id);
          });
      if (!is_view) memory.views.clear();
      // A view has no part in a tensor that only gives it its shape.
      Output& output = add(memory, place, call, arguments,
                           is_view && first != nullptr ? first->epsilon : epsilon);
      if (!is_view) memory.writer = output.original;
      if (first != nullptr && (is_view || is_copy(call->op->name))) {
        output.given = first->given;
        output.given_offset =
            is_view && first->memory == first->given ? place.offset : first->given_offset;
        output.is_view = is_view;
        output.is_old = first->is_old;
        if (first->numel == output.numel) output.original = first->original;
        output.is_computed = is_view && first->numel != output.numel && first->given == nullptr;
        output.is_plain_view = is_view && was_contiguous && place.is_contiguous;
      } else {
        output.is_computed = output.original == start && !call->op->role.only_moves;
        last_computed_ = output.original;
      }
    }
    return start;
  }

  /// The last call that wrote the tensor's memory, or null.
  CallRef writer_of(const at::Tensor& t) {
    const std::optional<Memory> memory = memories_.find(memory_of(t));
    return memory && memory->writer && has(*memory->writer) ? (*this)[*memory->writer].call
                                                            : CallRef();
  }

  /// An operator, with the tensors from outside that it took, is the same place in a model.
  using Anchors = std::vector<std::tuple<const Operator*, const void*, int64_t>>;
  Anchors anchors(const Call& call, const OutputList& arguments) const {
    Anchors found;
    for (const size_t id : arguments) {
      // A number is wrapped in a tensor anew for each call.
      if (has(id) && (*this)[id].given != nullptr && (*this)[id].numel > 1)
        found.emplace_back(call.op, (*this)[id].given, (*this)[id].given_offset);
    }
    return found;
  }
  Anchors anchors(size_t id) const {
    const Output& output = (*this)[original(id)];
    return output.call ? anchors(*output.call, output.arguments) : Anchors();
  }

 private:
  struct View {
    int64_t offset;
    int64_t numel;
    size_t id;
    bool is_contiguous;
  };

  struct Memory {
    std::optional<size_t> writer;
    /// The latest outputs that lie in it, since the last write.
    c10::SmallVector<View, 2> views;
    bool is_allocated = false;
    bool is_met = false;
  };

  Memory& memory_at(const Measured& place) {
    return *memories_.update(place.tensor, [](Memory& memory) { return &memory; });
  }

  Output& add(Memory& memory, const Measured& place, CallRef call, OutputList arguments,
              double epsilon) {
    constexpr size_t kMostViews = 16;
    const auto is_same = [&](const View& view) {
      return view.offset == place.offset && view.numel == place.numel;
    };
    memory.views.erase(std::remove_if(memory.views.begin(), memory.views.end(), is_same),
                       memory.views.end());
    // The first is the whole tensor.
    if (memory.views.size() == kMostViews) memory.views.erase(memory.views.begin() + 1);
    memory.views.push_back({place.offset, place.numel, end(), place.is_contiguous});
    return outputs_.emplace_back(Output{std::move(call), std::move(arguments), end(), place.numel,
                                        place.width, memory_of(place.tensor), place.epsilon,
                                        std::max(epsilon, place.epsilon)});
  }

  std::deque<Output> outputs_;
  size_t begin_ = 0;
  StorageMap<Memory> memories_;
  std::optional<size_t> last_computed_;
};

inline bool share_an_anchor(const Flow::Anchors& a, const Flow::Anchors& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

LOVELY_END_DETAIL
