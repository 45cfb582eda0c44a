// The NumPy arrays and scalars inside a pickle.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/npy.hpp"
#include "lovely/detail/load/pickle_node.hpp"

LOVELY_BEGIN_DETAIL

/// Whether this is NumPy's `function`, whose module differs between versions.
inline bool is_numpy_call(const Node& node, std::string_view function) {
  const std::string_view maker = node.maker();
  return maker.substr(0, 6) == "numpy." && maker.substr(maker.rfind('.') + 1) == function;
}

inline bool is_pickled_bytes(const Node& node) {
  return node.is(Node::Type::Bytes) || node.maker() == "_codecs.encode" ||
         node.maker() == "builtins.bytes" || node.maker() == "builtins.bytearray";
}

/// A copy of the bytes. Protocol 2 has no type for them, and writes them as Latin-1 text.
inline Bytes pickled_bytes(const Node& node, Allowance& work) {
  const bool is_latin1 = node.maker() == "_codecs.encode";
  if (node.is(Node::Type::Object) && node.arguments->items.empty()) return bytes_of("");
  const Node& source = node.is(Node::Type::Object) ? node.argument(0) : node;
  if (!source.is(Node::Type::Bytes) && !source.is(Node::Type::String)) Node::damaged("bytes");
  work.spend(source.text.size());
  if (!is_latin1) return bytes_of(std::string(source.text));
  std::string bytes;
  for_each_character(source.text, [&](std::string_view /*encoded*/, int code) {
    bytes += static_cast<char>(code);
  });
  return bytes_of(std::move(bytes));
}

inline std::string pickled_descr(const Node& dtype) {
  if (!is_numpy_call(dtype, "dtype") || dtype.state == nullptr)
    throw Unsupported("an array of a dtype that no tensor has");
  return std::string(dtype.state->item(1).as_text().substr(0, 1)) +
         std::string(dtype.argument(0).as_text().substr(0, 20));
}

/// Where the parts of an array or a scalar are.
struct PickledArray {
  const Node* dtype;
  const Node* data;
  /// Null for a scalar.
  const Node* shape = nullptr;
  bool is_fortran_order = false;
  /// If the dimensions are stored in an order of their own, the permutation that restores them.
  const Node* axes = nullptr;

  at::Tensor tensor(Allowance& work) const {
    const ArrayLayout layout{pickled_descr(*dtype), is_fortran_order,
                             shape != nullptr ? shape->as_sizes() : std::vector<int64_t>()};
    numpy_scalar_type(layout.descr);  // The data of an unsupported dtype may not be bytes.
    const at::Tensor stored = numpy_tensor(layout, pickled_bytes(*data, work));
    return axes != nullptr ? stored.permute(axes->as_sizes()) : stored;
  }
};

inline std::optional<PickledArray> as_pickled_array(const Node& node) {
  if (is_numpy_call(node, "scalar")) return PickledArray{&node.argument(0), &node.argument(1)};
  if (is_numpy_call(node, "_frombuffer")) {
    return PickledArray{&node.argument(1), &node.argument(0), &node.argument(2),
                        node.argument(3).as_text() == "F",
                        node.argument(3).as_text() == "K" ? &node.argument(4) : nullptr};
  }
  if (!is_numpy_call(node, "_reconstruct") || node.state == nullptr) return std::nullopt;
  const Node& state = *node.state;
  return PickledArray{&state.item(2), &state.item(4), &state.item(1),
                      state.item(3).as_integer() != 0};
}

LOVELY_END_DETAIL
