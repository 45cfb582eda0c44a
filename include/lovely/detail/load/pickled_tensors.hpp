// Rebuilds the tensors that a pickle describes by calls of PyTorch's functions.
#pragma once

#include <ATen/ops/empty_strided.h>
#include <ATen/quantized/Quantizer.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/load/file_storage.hpp"
#include "lovely/detail/load/pickle_node.hpp"
#include "lovely/detail/load/pickled_numpy.hpp"
#include "lovely/detail/load/tensors.hpp"
#include "lovely/detail/storage/components.hpp"

LOVELY_BEGIN_DETAIL

/// Gives the bytes of the storage that has this key.
using StorageFinder = std::function<Bytes(std::string_view key)>;

inline bool is_storage_id(const Node& node) {
  return node.is(Node::Type::Persistent) && !node.arguments->items.empty() &&
         node.arguments->items[0]->text == "storage";
}

/// A call of PyTorch's that makes a subclass, or a tensor with attributes.
inline bool is_tensor_with_type(const Node& node) {
  const std::string_view maker = node.maker();
  return maker.substr(0, 6) == "torch." &&
         maker.find("_rebuild_from_type") != std::string_view::npos;
}

/// The attributes that Python set on a tensor, or null.
inline const Node* attributes_of_tensor(const Node& node) {
  const bool has_them =
      is_tensor_with_type(node) || node.maker() == "torch._utils._rebuild_parameter_with_state";
  return has_them ? &node.argument(3) : nullptr;
}

/// An untyped storage counts bytes.
inline c10::ScalarType storage_type(const Node& id) {
  const std::string_view full = id.argument(1).as_text();
  const std::string_view name = full.substr(full.rfind('.') + 1);
  if (name == "UntypedStorage" || name == "_UntypedStorage") return c10::kByte;
  const auto type = scalar_type_named(name.substr(0, name.rfind("Storage")), &Dtype::enumerator);
  if (!type)
    throw Unsupported("a tensor in a " + quoted_text(name) + ", which this LibTorch lacks");
  return *type;
}

/// By a name such as "torch.float32" or "float32".
inline c10::ScalarType dense_type_named(std::string_view name) {
  const auto type = scalar_type_named(name.substr(name.rfind('.') + 1));
  if (!type || c10::isQIntType(*type))
    throw Unsupported("a tensor of " + quoted_text(name) + ", which this LibTorch lacks");
  return *type;
}

class PickledTensors {
 public:
  PickledTensors(StorageFinder find, bool is_big_endian, Allowance& work)
      : find_(std::move(find)), is_big_endian_(is_big_endian), work_(work) {}

  /// Undefined if the node is no tensor. The same node gives the same tensor, which keeps ties.
  at::Tensor tensor_of(const Node& node, size_t depth = 0) {
    if (const auto known = tensors_.find(&node); known != tensors_.end()) return known->second;
    if (depth > 8) Node::damaged("a tensor");
    at::Tensor t = rebuild(node, depth + 1);
    if (t.defined()) tensors_.emplace(&node, t);
    return t;
  }

 private:
  at::Tensor rebuild(const Node& node, size_t depth) {
    if (is_storage_id(node)) {
      const c10::ScalarType type = storage_type(node);
      return dense(node, type, row_major({node.argument(4).as_integer()}));
    }
    if (const auto array = as_pickled_array(node)) return array->tensor(work_);
    // A subclass, such as a parameter, has the call for the plain tensor among its arguments.
    if (is_tensor_with_type(node)) return call(node.argument(0).as_text(), node.argument(2), depth);
    return node.is(Node::Type::Object) ? call(node.maker(), *node.arguments, depth) : at::Tensor();
  }

  at::Tensor call(std::string_view function, const Node& arguments, size_t depth) {
    constexpr std::string_view kPrefix = "torch._utils._rebuild_";
    if (function == "torch.nn.parameter.Parameter") return part(arguments.item(0), depth);
    if (function.substr(0, kPrefix.size()) != kPrefix) return {};
    const std::string_view kind = function.substr(kPrefix.size());
    if (kind == "tensor" || kind == "tensor_v2")
      return with_bits(
          dense(arguments.item(0), storage_type(arguments.item(0)), view_in(arguments)), arguments,
          6);
    if (kind == "tensor_v3")
      return with_bits(dense(arguments.item(0), named_type(arguments.item(6)), view_in(arguments)),
                       arguments, 7);
    if (kind == "parameter" || kind == "parameter_with_state")
      return tensor_of(arguments.item(0), depth);
    if (kind == "device_tensor_from_numpy" || kind == "device_tensor_from_cpu_tensor") {
      const at::Tensor t = dense_part(arguments.item(0), depth);
      const c10::ScalarType type = named_type(arguments.item(1));
      return t.scalar_type() == type ? t : in_memory(t).to(type);
    }
    if (kind == "qtensor") return quantized(arguments, depth);
    if (kind == "sparse_tensor" || kind == "sparse_csr_tensor") return sparse(arguments, depth);
    if (kind == "nested_tensor") return nested(arguments, depth);
    if (kind != "meta_tensor_no_storage") return {};
    const View view{arguments.item(1).as_sizes(), arguments.item(2).as_sizes()};
    check_view(view, named_type(arguments.item(0)), UINT64_MAX);
    return at::empty_strided(view.sizes, view.strides,
                             at::device(c10::kMeta).dtype(named_type(arguments.item(0))));
  }

  static View view_in(const Node& arguments) {
    return {arguments.item(2).as_sizes(), arguments.item(3).as_sizes(),
            arguments.item(1).as_integer()};
  }

  static c10::ScalarType named_type(const Node& dtype) { return dense_type_named(dtype.as_text()); }

  static at::Tensor with_bits(at::Tensor t, const Node& arguments, size_t index) {
    if (index >= arguments.items.size() || arguments.item(index).entries.size() > 16) return t;
    const auto is_set = [&](const char* bit) {
      const Node* value = arguments.item(index).find(bit);
      return value != nullptr && value->as_integer() != 0;
    };
    if (is_set("neg")) set_negative_bit(t);
    if (is_set("conj") && t.is_complex()) set_conjugate_bit(t);
    return t;
  }

  at::Tensor part(const Node& node, size_t depth) {
    at::Tensor t = tensor_of(node, depth);
    if (!t.defined()) Node::damaged("a tensor");
    return t;
  }

  /// A part that will be read or checked, and so is paid for.
  at::Tensor dense_part(const Node& node, size_t depth) {
    at::Tensor t = part(node, depth);
    if (t.is_nested() || t.layout() != c10::kStrided || t.is_quantized() || !t.is_cpu())
      Node::damaged("a dense tensor");
    work_.spend(t.nbytes());
    return t;
  }

  /// Tensors of one key share a storage. An old id can be that of a part of it, which moves the
  /// view.
  c10::Storage storage(const Node& id, c10::ScalarType type, View& view) {
    if (!is_storage_id(id)) Node::damaged("a storage");
    if (id.arguments->items.size() > 5 && id.argument(5).is_sequence() &&
        __builtin_add_overflow(view.offset, id.argument(5).item(1).as_integer(), &view.offset)) {
      Node::damaged("an offset");
    }
    const std::string_view key = id.argument(2).as_text();
    c10::Storage& known = storages_[key];
    if (!known) known = storage_over(find_(key), is_big_endian_ ? swapped_width_of(type) : 1);
    return known;
  }

  at::Tensor dense(const Node& id, c10::ScalarType type, View view) {
    if (c10::isQIntType(type)) throw Unsupported("quantized data without a scale");
    const c10::Storage memory = storage(id, type, view);
    return checked_tensor(memory, type, view);
  }

  at::Tensor quantized(const Node& arguments, size_t depth) {
    const c10::ScalarType type = storage_type(arguments.item(0));
    if (!c10::isQIntType(type)) Node::damaged("a quantized storage");
    View view = view_in(arguments);
    c10::Storage memory = storage(arguments.item(0), type, view);

    const Node& scheme = arguments.item(4);
    at::QuantizerPtr quantizer;
    if (scheme.item(0).as_text() == "torch.per_tensor_affine") {
      quantizer = at::make_per_tensor_affine_quantizer(scheme.item(1).as_real(),
                                                       scheme.item(2).as_integer(), type);
    } else {
      if (scheme.item(1).is_sequence())
        throw Unsupported("a quantized tensor from before PyTorch 1.4");
      const at::Tensor scales = in_memory(dense_part(scheme.item(1), depth));
      const at::Tensor zero_points = in_memory(dense_part(scheme.item(2), depth));
      const auto axis = static_cast<uint64_t>(scheme.item(3).as_integer());
      if (axis >= view.sizes.size() || scales.numel() != view.sizes[axis])
        Node::damaged("a scale for each channel");
      quantizer = at::make_per_channel_affine_quantizer(scales, zero_points,
                                                        static_cast<int64_t>(axis), type);
    }
    return checked_quantized(std::move(memory), type, view, quantizer);
  }

  static c10::Layout layout_in(const Node& node) {
    for (const c10::Layout layout :
         {c10::kSparse, c10::kSparseCsr, c10::kSparseCsc, c10::kSparseBsr, c10::kSparseBsc}) {
      if (node.is(Node::Type::Integer)
              ? node.integer == static_cast<int>(layout)
              : node.argument(0).as_text() == "torch." + layout_name(layout))
        return layout;
    }
    throw Unsupported("a sparse tensor of an unknown layout");
  }

  /// Python writes (layout, (parts..., sizes)), and C++ (layout, sizes, requires_grad, parts...).
  at::Tensor sparse(const Node& arguments, size_t depth) {
    const c10::Layout layout = layout_in(arguments.item(0));
    const size_t count = layout == c10::kSparse ? 2 : 3;
    const bool is_from_cpp = arguments.item(0).is(Node::Type::Integer);
    const Node& data = arguments.item(1);
    const std::vector<int64_t> sizes = (is_from_cpp ? data : data.item(count)).as_sizes();
    checked_count(sizes);
    Tensors parts;
    for (size_t i = 0; i < count; ++i)
      parts.push_back(dense_part(is_from_cpp ? arguments.item(3 + i) : data.item(i), depth));
    if (layout != c10::kSparse) return checked_sparse(parts, sizes, layout, false);
    const bool is_coalesced = !is_from_cpp && data.items.size() > 3 && data.item(3).integer != 0;
    if (parts[0].scalar_type() != c10::kLong || parts[1].dim() == 0 || parts[0].dim() != 2 ||
        parts[0].size(1) != parts[1].size(0))
      Node::damaged("an index for each value");
    return checked_sparse(parts, sizes, layout, is_coalesced);
  }

  at::Tensor nested(const Node& arguments, size_t depth) {
    Tensors parts{dense_part(arguments.item(0), depth)};
    if (!parts[0].is_contiguous() || parts[0].storage_offset() != 0)
      parts[0] = in_memory(parts[0]).contiguous();
    // The three tables are its shape.
    for (size_t i = 1; i < 4; ++i)
      parts.push_back(in_memory(dense_part(arguments.item(i), depth)).contiguous());
    const auto is_table = [&](size_t i) {
      return parts[i].scalar_type() == c10::kLong && parts[i].dim() == (i < 3 ? 2 : 1) &&
             parts[i].size(0) == parts[1].size(0);
    };
    if (!is_table(1) || !is_table(2) || !is_table(3) || parts[1].sizes() != parts[2].sizes())
      Node::damaged("the tables of a nested tensor");
    const std::vector<int64_t> offsets = read_integers(parts[3]);
    for (int64_t i = 0; i < parts[3].size(0); ++i) {
      check_view(
          {read_integers(parts[1][i]), read_integers(parts[2][i]), offsets[static_cast<size_t>(i)]},
          parts[0].scalar_type(), parts[0].nbytes());
    }
    return make_nested(parts[0], parts[1], parts[2], parts[3]);
  }

  StorageFinder find_;
  bool is_big_endian_;
  Allowance& work_;
  std::map<std::string_view, c10::Storage> storages_;
  std::unordered_map<const Node*, at::Tensor> tensors_;
};

LOVELY_END_DETAIL
