// Tells which tensor of a model an operand is, and which module has it.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/walk/contents.hpp"

namespace lovely::detail {

/// It holds no tensor. Safe on any thread.
class ModelTensors {
 public:
  struct Module {
    /// "" for the model itself. Where tied weights leave a choice, it is "a or b".
    std::string path;
    int32_t parent;
    bool has_parameters = false;
  };

  struct Tensor {
    std::string name;
    WeakTensor weak;
    int64_t numel;
    bool is_buffer;
    /// Its module if an embedding takes it, and if any other operator does.
    int32_t as_embedding;
    int32_t module;
    /// Every module that has it.
    std::vector<int32_t> owners;
  };

  explicit ModelTensors(const Contents& contents) : is_unknown_(contents.is_unknown) {
    std::unordered_map<std::string, const NamedModule*> classes;
    for (const NamedModule& module : contents.modules) {
      classes.emplace(module.path, &module);
      module_at(module.path);
    }
    for (const NamedTensor& named : contents.tensors) add(named);
    for (Tensor& tensor : tensors_) choose_module(tensor, classes);
    by_place_.clear();
  }

  /// It has no tensors and no names. Any leaf that requires a gradient is taken for a weight.
  bool is_unknown() const { return is_unknown_; }
  const std::vector<Module>& modules() const { return modules_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }

  /// The index of the tensor that `t` is, or is a view of.
  std::optional<uint32_t> find(const at::Tensor& t) {
    if (const auto found = by_impl_.find(&impl_of(t)); found != by_impl_.end()) {
      note_storage(t, found->second);  // A parameter gets a new one when the model moves.
      return found->second;
    }
    std::optional<uint32_t> index;
    by_storage_.visit(memory_of(t), [&](const Parts& parts) {
      const auto after = parts.upper_bound(start_of(t));
      index = (after == parts.begin() ? after : std::prev(after))->second;
    });
    return index;
  }

  /// The innermost module that has both.
  int32_t common_module(int32_t a, int32_t b) const {
    // A module is added after its parent.
    while (a != b) {
      int32_t& later = a > b ? a : b;
      later = modules_[static_cast<size_t>(later)].parent;
    }
    return a;
  }

 private:
  /// The tensors in one storage, by the byte at which each starts.
  using Parts = std::map<int64_t, uint32_t>;

  static int64_t start_of(const at::Tensor& t) {
    if (storage_of(t) == nullptr || t.is_nested() || impl_of(t).has_symbolic_sizes_strides())
      return 0;
    return t.storage_offset() * t.element_size();
  }

  static std::string parent_path(const std::string& path) {
    const size_t dot = path.rfind('.');
    return dot == std::string::npos ? "" : path.substr(0, dot);
  }

  int32_t module_at(const std::string& path) {
    if (path.empty()) return 0;
    if (const auto found = by_path_.find(path); found != by_path_.end()) return found->second;
    return add_module(path, module_at(parent_path(path)));
  }

  int32_t add_module(const std::string& path, int32_t parent) {
    const auto [found, is_new] = by_path_.emplace(path, static_cast<int32_t>(modules_.size()));
    if (is_new) modules_.push_back({path, parent});
    return found->second;
  }

  void add(const NamedTensor& named) {
    const at::Tensor& t = named.tensor;
    if (!t.defined() || named.number || named.role == NamedTensor::Role::OptimizerState ||
        named.role == NamedTensor::Role::ScriptExtra)
      return;
    const int32_t owner = module_at(parent_path(named.name));
    const bool is_buffer = named.role == NamedTensor::Role::Buffer;
    const int64_t numel = impl_of(t).has_symbolic_sizes_strides() ? 0 : t.numel();
    const auto [place, is_new] = by_place_.emplace(std::tuple(memory_of(t), start_of(t), numel),
                                                   static_cast<uint32_t>(tensors_.size()));
    if (is_new)
      tensors_.push_back({named.name, weak_tensor(t), numel, is_buffer, owner, owner, {}});
    tensors_[place->second].owners.push_back(owner);
    if (by_impl_.emplace(&impl_of(t), place->second).second) aliases_.push_back(weak_tensor(t));
    note_storage(t, place->second);
  }

  void note_storage(const at::Tensor& t, uint32_t index) {
    const int64_t start = start_of(t);
    by_storage_.update(t, [&](Parts& parts) { parts.try_emplace(start, index); });
  }

  /// A tied weight has several owners. An Embedding calls only the operator of that name, which
  /// settles the usual case. A module that is registered twice has its first name.
  void choose_module(Tensor& tensor,
                     const std::unordered_map<std::string, const NamedModule*>& classes) {
    std::vector<int32_t> embeddings;
    std::vector<int32_t> others;
    std::vector<const void*> seen;
    for (const int32_t owner : tensor.owners) {
      const auto known = classes.find(modules_[static_cast<size_t>(owner)].path);
      const NamedModule* module = known == classes.end() ? nullptr : known->second;
      if (module != nullptr && std::count(seen.begin(), seen.end(), module->identity) > 0) continue;
      if (module != nullptr) seen.push_back(module->identity);
      std::vector<int32_t>& kind = module != nullptr && module->is_embedding ? embeddings : others;
      if (kind.empty() || kind.back() != owner) kind.push_back(owner);
    }
    tensor.as_embedding = either_of(embeddings.empty() ? others : embeddings);
    tensor.module = either_of(others.empty() ? embeddings : others);
    for (const int32_t module : {tensor.as_embedding, tensor.module})
      modules_[static_cast<size_t>(module)].has_parameters |= !tensor.is_buffer;
  }

  int32_t either_of(const std::vector<int32_t>& owners) {
    int32_t common = owners[0];
    for (const int32_t owner : owners) common = common_module(common, owner);
    if (owners.size() != 2 || common == owners[0] || common == owners[1]) return common;
    return add_module(modules_[static_cast<size_t>(owners[0])].path + " or " +
                          modules_[static_cast<size_t>(owners[1])].path,
                      common);
  }

  bool is_unknown_;
  std::vector<Module> modules_{{"", 0}};
  std::vector<Tensor> tensors_;
  std::unordered_map<std::string, int32_t> by_path_;
  std::map<std::tuple<const void*, int64_t, int64_t>, uint32_t> by_place_;
  std::unordered_map<const void*, uint32_t> by_impl_;
  /// These keep the keys of `by_impl_` unique.
  std::vector<WeakTensor> aliases_;
  StorageMap<Parts> by_storage_;
};

}  // namespace lovely::detail
