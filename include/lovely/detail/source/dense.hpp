// Strided values, either as they are stored or decoded a chunk at a time.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/storage/file_data.hpp"

LOVELY_BEGIN_DETAIL

class DenseSource final : public Source {
 public:
  /// Maps matching chunks of the inputs to their values, `unpacked` for each element.
  using Decode = std::function<at::Tensor(const Tensors&)>;

  /// Maps the inputs to their ByteCode, if they have one.
  using Code = std::function<std::optional<ByteCode>(const Tensors&)>;

  explicit DenseSource(Tensors inputs, Decode decode = nullptr, int64_t unpacked = 1,
                       Code code = nullptr)
      : inputs_(std::move(inputs)),
        decode_(std::move(decode)),
        unpacked_(unpacked),
        code_(std::move(code)),
        is_in_file_(file_data_of(inputs_[0]) != nullptr) {}

  void for_each_part(const PartVisitor& visit) const override {
    if (inputs_[0].numel() == 0) return;
    if (is_one_part() && inputs_[0].is_contiguous()) return visit(inputs_[0], 1);
    Tensors stored = inputs_;
    const int64_t repeats = drop_repeats(stored);
    if (is_in_file_) stored[0] = in_memory_order(stored[0]);
    // A histogram takes a second pass, which need not read the file again.
    if (is_in_file_ && !decode_ &&
        static_cast<int64_t>(stored[0].nbytes()) <= 4 * kFileChunkBytes) {
      if (!read_.defined()) read_ = in_memory(stored[0]);
      return visit(read_, repeats);
    }
    for_each_decoded(stored, [&](const at::Tensor& part) { visit(part, repeats); });
  }

  bool is_one_part() const override { return !decode_ && !is_in_file_; }

  void for_each_run(const RunVisitor& visit) const override {
    for_each_decoded(inputs_, [&](const at::Tensor& part) { read_runs(part, visit); });
  }

  std::vector<std::vector<int64_t>> value_shapes() const override {
    std::vector<std::vector<int64_t>> shapes;
    std::vector<int64_t>& shape = shapes.emplace_back(inputs_[0].sizes().vec());
    if (unpacked_ > 1 && shape.empty()) shape.push_back(1);
    if (unpacked_ > 1) shape.back() *= unpacked_;
    return shapes;
  }

  std::optional<ByteCode> byte_code() const override {
    constexpr int64_t kWorthCounting = 1 << 17;
    return code_ && !is_in_file_ && device().is_cpu() && elements().numel() >= kWorthCounting
               ? code_(inputs_)
               : std::nullopt;
  }

  std::unique_ptr<Source> slice(int64_t index, Facts& /*facts*/) const override {
    return std::make_unique<DenseSource>(
        viewed([&](const at::Tensor& t) { return t.select(0, index); }));
  }

  /// It has the shape and the strides of the stored elements.
  const at::Tensor& elements() const { return inputs_[0]; }
  c10::Device device() const { return inputs_.back().device(); }
  /// It then has one input. See Note [Tensors that are still in a file].
  bool is_in_file() const { return is_in_file_; }
  /// How many elements to read at a time in row-major order; 0 unless they are in a file.
  int64_t file_chunk() const { return is_in_file_ ? file_chunk_of(elements()) : 0; }
  int64_t value_count() const { return elements().numel() * unpacked_; }

  /// All the values as one tensor, which for a decoded source is a copy.
  at::Tensor values() const { return decoded(inputs_); }

  /// The source of the elements that `view` keeps of a tensor of this shape.
  template <class View>
  DenseSource viewed(View view) const {
    return with_inputs(each_changed(inputs_, view));
  }

  /// The element that holds the value with this row-major index.
  DenseSource element_of(int64_t index) const {
    const std::vector<int64_t> position = unravel(index / unpacked_, elements().sizes().vec());
    return viewed([&](at::Tensor t) {
      for (const int64_t coordinate : position) t = t.select(0, coordinate);
      return t;
    });
  }

  /// By its row-major index.
  Value value_at(int64_t index) const {
    std::vector<Value> values;
    element_of(index).for_each_value([&](const Value& value) { values.push_back(value); });
    return values.at(static_cast<size_t>(index % unpacked_));
  }

  /// Visits matching chunks of this source and of one with the same shape, in row-major order.
  template <class Visit>
  void for_each_chunk_with(const DenseSource& other, int64_t limit, Visit visit) const {
    Tensors both = inputs_;
    both.insert(both.end(), other.inputs_.begin(), other.inputs_.end());
    for_each_chunk(both, limit, [&](const Tensors& chunk) {
      const auto middle = chunk.begin() + static_cast<ptrdiff_t>(inputs_.size());
      visit(with_inputs({chunk.begin(), middle}), other.with_inputs({middle, chunk.end()}));
    });
  }

  /// A view of the first and last `count` elements along each dimension that has more.
  DenseSource edges(int64_t count) const {
    const auto cut = [&](at::Tensor t) {
      t = t.squeeze();
      for (int64_t dim = t.dim(); dim-- > 0;) {
        if (t.size(dim) - count <= count) continue;
        t = t.unfold(dim, count, t.size(dim) - count).movedim(-1, dim + 1);
      }
      return t;
    };
    return viewed(cut);
  }

 private:
  DenseSource with_inputs(Tensors inputs) const {
    return DenseSource(std::move(inputs), decode_, unpacked_, code_);
  }

  at::Tensor decoded(Tensors chunk) const {
    if (is_in_file_) chunk[0] = in_memory(chunk[0]);
    return decode_ ? decode_(chunk) : chunk[0];
  }

  template <class Visit>
  void for_each_decoded(const Tensors& inputs, const Visit& visit) const {
    if (is_one_part()) return visit(inputs[0]);
    // The host wants chunks that fit its cache, and a device few launches.
    const int64_t limit = !decode_            ? file_chunk_of(inputs[0])
                          : device().is_cpu() ? 1 << 16
                                              : (1 << 20) / unpacked_;
    for_each_chunk(inputs, limit, [&](const Tensors& chunk) { visit(decoded(chunk)); });
  }

  Tensors inputs_;
  Decode decode_;
  int64_t unpacked_;
  Code code_;
  bool is_in_file_;
  mutable at::Tensor read_;
};

/// Elements of this shape that are all zero bits, from the memory of one.
inline at::Tensor expanded_zero(c10::ScalarType type, c10::IntArrayRef sizes) {
  const auto size = static_cast<int64_t>(c10::elementSize(type));
  return view_of_storage(at::zeros({size}, c10::kByte), type, sizes,
                         std::vector<int64_t>(sizes.size(), 0), 0);
}

LOVELY_END_DETAIL
