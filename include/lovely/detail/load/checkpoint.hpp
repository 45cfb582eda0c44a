// Names all that a pickle holds by dotted paths, as a state dict would.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/pickle.hpp"
#include "lovely/detail/load/pickled_tensors.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/walk/contents.hpp"

LOVELY_BEGIN_DETAIL

class CheckpointWalker {
 public:
  /// A pickle can refer to one list many times, so what it may unfold to is tied to its own size.
  CheckpointWalker(const Pickle& pickle, PickledTensors& tensors, Collector& collector)
      : tensors_(tensors),
        collector_(collector),
        visits_((1U << 20U) + 8 * pickle.steps(),
                "its pickle refers to the same values so often that it unfolds past the limit"),
        text_((64U << 20U) + 64 * pickle.size(), "its names and strings unfold past the limit") {}

  void add(const Node& node, const std::string& path) {
    visits_.spend(1);
    text_.spend(path.size());
    if (path.size() > kLongestName)
      refuse("a name is over " + std::to_string(kLongestName) + " bytes long");
    if (ancestors_.size() >= kDeepestNesting)
      refuse("it nests over " + std::to_string(kDeepestNesting) + " levels deep");
    try {
      if (add_plain(node, path) || add_tensor(node, path)) return;
    } catch (const Unsupported& unsupported) {
      // An array or a tensor is listed even where plain values are not.
      return skip(path, unsupported.what(),
                  as_pickled_array(node) || node.maker().substr(0, 6) == "torch.");
    }
    if (std::find(ancestors_.begin(), ancestors_.end(), &node) != ancestors_.end())
      return skip(path, "a reference to what holds it");
    ancestors_.push_back(&node);
    if (node.is(Type::Object)) {
      add_object(node, path);
    } else if (node.is_sequence() || node.is(Type::Dict)) {
      add_members(node, path);
    } else {
      skip(path, node.is(Type::HugeInteger) ? "an integer of over 64 bits"
                                            : "a reference to something outside the file");
    }
    ancestors_.pop_back();
  }

 private:
  using Type = Node::Type;

  /// Adds only the tensors that have no name yet.
  void add_privately(const Node& node, const std::string& path) {
    const bool was_private = std::exchange(in_private_attribute_, true);
    add(node, path);
    in_private_attribute_ = was_private;
  }

  void skip(const std::string& path, const std::string& reason, bool is_data = false) {
    text_.spend(reason.size());
    if (is_data || !in_private_attribute_) collector_.skip(path, reason);
  }

  /// What Python's `str` gives for a path, a device or a class.
  std::optional<std::string> text_of(const Node& node) {
    text_.spend(node.text.size());
    if (node.is(Type::String) || node.is(Type::Global)) return std::string(node.text);
    if (node.maker() == "torch.device") {
      return std::string(node.argument(0).as_text().substr(0, 64)) +
             (node.arguments->items.size() > 1 ? ':' + std::to_string(node.argument(1).as_integer())
                                               : "");
    }
    if (node.maker().substr(0, 8) != "pathlib.") return std::nullopt;
    std::string joined;
    for (const Node* part : node.arguments->items) {
      text_.spend(part->as_text().size() + 1);
      joined.append(joined.empty() || joined.back() == '/' ? "" : "/").append(part->text);
    }
    return joined;
  }

  std::optional<c10::IValue> plain_value(const Node& node) {
    if (node.is(Type::None)) return c10::IValue();
    if (node.is(Type::Bool)) return node.integer != 0;
    if (node.is(Type::Integer)) return node.integer;
    if (node.is(Type::Float)) return node.real;
    if (node.maker() == "builtins.complex")
      return c10::complex<double>(node.argument(0).as_real(), node.argument(1).as_real());
    if (is_pickled_bytes(node)) throw Unsupported("bytes");
    if (is_numpy_call(node, "dtype")) return pickled_descr(node);
    if (is_numpy_call(node, "scalar")) return number_in(in_memory(tensors_.tensor_of(node)));
    if (std::optional<std::string> text = text_of(node)) return std::move(*text);
    return std::nullopt;
  }

  static c10::IValue number_in(const at::Tensor& scalar) {
    const Value value = decode_value(dtype_of(scalar).encoding(), first_element(scalar));
    if (value.imag) return c10::complex<double>(value.real.as<double>(), *value.imag);
    if (value.real.kind() == Number::Kind::Float) return value.real.as<double>();
    if (value.real.kind() == Number::Kind::Bool) return value.real.as<bool>();
    if (value.real.as<Wide>() > INT64_MAX) throw Unsupported("an integer of over 64 bits");
    return value.real.as<int64_t>();
  }

  bool add_plain(const Node& node, const std::string& path) {
    std::optional<c10::IValue> value = plain_value(node);
    if (value && !in_private_attribute_) collector_.add_plain(path, std::move(*value));
    return value.has_value();
  }

  bool add_tensor(const Node& node, const std::string& path) {
    if (objects_in_array(node) != nullptr) return false;
    const at::Tensor t = tensors_.tensor_of(node);
    if (!t.defined()) return false;
    const bool is_new = named_.insert(&node).second;
    if (is_new || !in_private_attribute_) collector_.add(path, t);
    if (const Node* attributes = is_new ? attributes_of_tensor(node) : nullptr)
      add_privately(*attributes, path);
    return true;
  }

  /// The list that an array of Python objects has in place of bytes, or null.
  static const Node* objects_in_array(const Node& node) {
    const std::optional<PickledArray> array = as_pickled_array(node);
    return array && array->shape != nullptr && array->data->is(Type::List) ? array->data : nullptr;
  }

  /// A key without text goes by its position.
  std::string key_name(const Node& key, size_t position, bool is_inner = false) {
    visits_.spend(1);
    if (key.is(Type::Tuple) && !is_inner) {
      return '(' +
             join(key.items, ", ",
                  [&](const Node* part) { return key_name(*part, position, true); }) +
             ')';
    }
    std::optional<c10::IValue> value;
    try {
      value = plain_value(key);
    } catch (const Unsupported&) {
      return std::to_string(position);
    }
    if (!value) return std::to_string(position);
    if (value->isString())
      return is_inner ? '"' + value->toStringRef() + '"' : value->toStringRef();
    return value->isDouble() ? fmt::format("{}", value->toDouble())
           : value->isInt()  ? std::to_string(value->toInt())
                             : concat(*value);
  }

  void add_members(const Node& node, const std::string& path) {
    for (size_t i = 0; i < node.items.size(); ++i)
      add(*node.items[i], child_path(path, std::to_string(i)));
    for (size_t i = 0; i < node.entries.size(); i += 2) {
      const std::string name = child_path(path, key_name(*node.entries[i], i / 2));
      add(*node.entries[i + 1], name);
      if (node.entries[i]->is(Type::Object) || node.entries[i]->is(Type::Tuple))
        add_privately(*node.entries[i], child_path(name, "key"));
    }
  }

  void add_object(const Node& object, const std::string& path) {
    const std::string_view maker = object.maker();
    if (const Node* list = objects_in_array(object)) return add(*list, path);
    if (is_tensor_with_type(object) && ends_with(object.argument(1).text, ".DTensor") &&
        add_distributed(object, path))
      return;
    // A compiled module is pickled as a call on the module that it wraps, and on its compiler.
    if (maker == "torch._dynamo.eval_frame.OptimizedModule" && !object.arguments->items.empty())
      return add(object.argument(0), child_path(path, "_orig_mod"));
    const bool wraps_a_container =
        maker == "torch.Size" || maker == "builtins.set" || maker == "builtins.frozenset" ||
        maker == "collections.Counter" || maker.substr(0, 18) == "torch.jit._pickle.";
    if (wraps_a_container && !object.arguments->items.empty()) return add(object.argument(0), path);
    add_members(object, path);
    if (object.keywords != nullptr) add_members(*object.keywords, path);
    if (maker == "collections.OrderedDict") {
      // A state dict keeps the versions of its modules there.
      if (object.state != nullptr) add_privately(*object.state, path);
      return add_old_entries(object, path);
    }

    // Protocol 1 makes each object through this function, from its class, its base class and the
    // value of that.
    const bool is_reconstructed = maker == "copyreg._reconstructor";
    const bool has_members = !object.items.empty() || !object.entries.empty() ||
                             maker == "collections.defaultdict" || maker == "collections.deque";
    if (is_reconstructed && !object.argument(2).is(Type::None)) add(object.argument(2), path);
    if (!is_reconstructed && !has_members && !object.arguments->items.empty()) {
      // It may be a named tuple, or any call at all.
      if (object.state == nullptr)
        skip(path,
             "a call of " + quoted_text(maker) + ", which was not run; its arguments are kept");
      add_members(*object.arguments, path);
    }
    if (object.state != nullptr) add_state(*object.state, path);
    if (!is_reconstructed && has_members) add_privately(*object.arguments, path);
  }

  /// An object with slots has a pair of its attributes and those.
  static const Node* attribute_of(const Node* state, std::string_view name) {
    if (state == nullptr) return nullptr;
    for (const Node* part : state->items) {
      if (const Node* found = part->find(name)) return found;
    }
    return state->find(name);
  }

  /// A DTensor is saved as the part that one rank holds, and a description of the mesh.
  bool add_distributed(const Node& tensor, const std::string& path) {
    const Node& state = tensor.argument(3);
    const Node* local = attribute_of(&state, "_local_tensor");
    if (local == nullptr) return false;
    add(*local, path);
    const Node* spec = attribute_of(&state, "_spec");
    const Node* placements = spec != nullptr ? attribute_of(spec->state, "placements") : nullptr;
    const auto is_copied = [](const Node* placement) {
      return ends_with(placement->maker(), ".Replicate");
    };
    if (placements == nullptr ||
        !std::all_of(placements->items.begin(), placements->items.end(), is_copied))
      skip(path, "the rest of a DTensor, of which the file has one rank's part", true);
    return true;
  }

  /// Python 2 gave an OrderedDict its entries as a list of pairs.
  void add_old_entries(const Node& dict, const std::string& path) {
    if (dict.arguments->items.empty()) return;
    const std::vector<Node*>& pairs = dict.argument(0).items;
    for (size_t i = 0; i < pairs.size(); ++i)
      add(pairs[i]->item(1), child_path(path, key_name(pairs[i]->item(0), i)));
  }

  void add_state(const Node& state, const std::string& path) {
    visits_.spend(state.entries.size() / 8);
    // An object with slots has a pair of its attributes and those.
    if (state.is(Type::Tuple) && state.items.size() == 2 && state.item(1).is(Type::Dict) &&
        (state.item(0).is(Type::Dict) || state.item(0).is(Type::None))) {
      add_members(state.item(0), path);
      add_members(state.item(1), path);
    } else if (state.find("_parameters") != nullptr && state.find("_modules") != nullptr) {
      add_module(state, path);
    } else {
      add(state, path);
    }
  }

  /// The names of its state dict come first. Of its private attributes, such as hooks and lists of
  /// its own parameters, only tensors that have no name yet are kept.
  void add_module(const Node& state, const std::string& path) {
    const std::array<std::string_view, 3> registries{"_parameters", "_buffers", "_modules"};
    for (const std::string_view registry : registries) {
      if (const Node* members = state.find(registry)) add(*members, path);
    }
    for (size_t i = 0; i < state.entries.size(); i += 2) {
      const std::string name = key_name(*state.entries[i], i / 2);
      if (std::find(registries.begin(), registries.end(), name) != registries.end()) continue;
      if (name[0] == '_') {
        add_privately(*state.entries[i + 1], child_path(path, name));
      } else {
        add(*state.entries[i + 1], child_path(path, name));
      }
    }
  }

  PickledTensors& tensors_;
  Collector& collector_;
  Allowance visits_;
  Allowance text_;
  std::vector<const Node*> ancestors_;
  std::unordered_set<const Node*> named_;
  bool in_private_attribute_ = false;
};

/// `file_size` bounds how much data may be copied or checked.
inline void add_checkpoint(const Pickle& pickle, const std::string& path, StorageFinder find,
                           bool is_big_endian, uint64_t file_size, Collector& collector) {
  Allowance work((16U << 20U) + 8 * file_size,
                 "it uses the same data so often that it unfolds past the limit");
  PickledTensors tensors(std::move(find), is_big_endian, work);
  CheckpointWalker(pickle, tensors, collector).add(pickle.root(), path);
}

LOVELY_END_DETAIL
