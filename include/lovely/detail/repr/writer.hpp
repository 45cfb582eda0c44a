// Python's repr of each kind of tensor.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/repr/python_values.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

template <class Items, class ToText>
std::string python_tuple(const Items& items, ToText to_text) {
  return '(' + join(items, ", ", to_text) + (items.size() == 1 ? ",)" : ")");
}

/// A repr before it is put together, which waits for the text of the tangent.
struct ReprPieces {
  std::string start;
  std::vector<std::string> suffixes;
  size_t indent = 0;
  bool suffixes_on_new_line = false;

  std::string text(const PrintOptions& options) const {
    return with_suffixes(start, suffixes, indent, suffixes_on_new_line, options.linewidth);
  }
};

/// Use it inside `inspect`.
class ReprWriter {
 public:
  ReprWriter(Subject& subject, const PrintOptions& options)
      : subject_(subject), facts_(subject.facts), tensor_(subject.tensor), options_(options) {}

  ReprPieces pieces() {
    if (facts_.state == State::Undefined) return {"tensor(undefined", {}};
    const std::string prefix = facts_.kind == Kind::Nested ? "nested_tensor(" : "tensor(";
    indent_ = prefix.size();
    std::string body;
    if (facts_.state != State::Unreadable) attempt(facts_, [&] { body = contents(); });
    if (facts_.state == State::Unreadable) {
      body = "<unreadable: " + printable(facts_.reason, false) + '>';
    }
    return {prefix + body, suffixes(), indent_, facts_.layout == c10::kSparse};
  }

 private:
  std::string repr_of_part(const at::Tensor& t) const {
    Subject part = open_part(t, kFactsOnly);
    return ReprWriter(part, options_).pieces().text(options_);
  }

  std::string contents() const {
    if (facts_.kind == Kind::Nested) return facts_.numel ? nested_contents() : "...";
    if (facts_.kind == Kind::Sparse && !is_python_subclass(tensor_)) return sparse_contents();
    return values(subject_, indent_);
  }

  std::string values(const Classified& dense, size_t indent) const {
    const Facts& facts = dense.facts;
    if (facts.state == State::Unreadable) cannot_read(facts.reason);
    if (facts.is_meta()) return "...";
    if (facts.state == State::Empty) return "[]";
    if (facts.shape.size() > 1000) cannot_read("too many dimensions to print");
    // Where an element holds several values, Python shows its byte as a float. Opaque dtypes, on
    // which it raises, show as bits.
    const bool as_float = facts.dtype->values_per_element() > 1;
    const bool bits = as_float || facts.state == State::Opaque;
    DenseSource source = bits ? stored_bits(dense) : open_dense(dense);
    const bool abridged = facts.numel > options_.threshold && !facts.shape.empty();
    std::vector<Number> real;
    std::vector<Number> imag;
    const auto keep = [&](const Value& value) {
      const uint64_t mask = UINT64_MAX >> (64 - 8 * std::min(facts.element_size, 8));
      real.push_back(as_float ? Number(value.real.as<double>())
                     : bits   ? Number(value.real.as<uint64_t>() & mask)
                              : value.real);
      if (value.imag) imag.emplace_back(*value.imag);
    };
    if (!abridged) source.for_each_value(keep);
    if (abridged && options_.edgeitems > 0) source.edges(options_.edgeitems).for_each_value(keep);
    return PythonValues(std::move(real), std::move(imag), facts.shape, abridged, options_)
        .text(indent);
  }

  std::string sparse_contents() const {
    return join(sparse_members(tensor_), ",\n" + std::string(indent_, ' '), [&](const auto& named) {
      const Subject member = open_part(named.second, kFactsOnly);
      const std::string prefix = named.first + std::string("=tensor(");
      const bool unseen = member.facts.numel == 0 || named.second.is_meta();
      return prefix + values(member, indent_ + prefix.size()) +
             (unseen ? ", " + size_suffix(member.facts) : "") + ')';
    });
  }

  std::string nested_contents() const {
    const NestedComponents components(tensor_);
    const auto count = static_cast<int64_t>(components.size());
    const int64_t edge = options_.edgeitems;
    const bool cut = facts_.numel > options_.threshold && count - edge > edge;
    std::string text = "[\n";
    for (int64_t i = 0; i < count; ++i) {
      const bool gap = cut && i == edge;
      text += "  ";
      for (const char c : gap ? "..." : repr_of_part(components[static_cast<size_t>(i)])) {
        text.append(1, c).append(c == '\n' ? "  " : "");
      }
      if (gap) i = count - edge - 1;
      text += i + 1 < count ? ",\n" : "\n";
    }
    return text + ']';
  }

  static std::string size_suffix(const Facts& facts) {
    return "size=" + python_tuple(facts.shape, size_text);
  }

  std::vector<std::string> suffixes() const {
    std::vector<std::string> list;
    if (facts_.device && facts_.device != c10::Device(c10::kCPU)) {
      list.push_back("device='" + facts_.device->str() + '\'');
    }
    if (facts_.kind != Kind::Nested) add_type_suffixes(list);
    if (facts_.kind == Kind::Quantized && facts_.state != State::Unreadable) {
      add_quantizer_suffixes(list);
    }
    if (const std::string layout = facts_.layout ? layout_name(*facts_.layout) : "";
        !layout.empty() && !facts_.is_strided()) {
      list.push_back((facts_.kind == Kind::Mkldnn ? "layout=torch._" : "layout=torch.") + layout);
    }
    add_autograd_suffixes(list);
    return list;
  }

  void add_type_suffixes(std::vector<std::string>& list) const {
    const bool dense = facts_.kind != Kind::Sparse && facts_.kind != Kind::Quantized;
    const bool meta = facts_.is_meta();
    const bool empty = facts_.state == State::Empty;
    const bool hidden = !dense || meta || facts_.state == State::Unreadable;
    if (facts_.has_shape() &&
        (hidden || (empty ? facts_.shape.size() != 1 : options_.edgeitems == 0))) {
      list.push_back(size_suffix(facts_));
    }
    if (facts_.nnz && !meta) list.push_back("nnz=" + std::to_string(*facts_.nnz));

    const c10::ScalarType type = tensor_.scalar_type();
    const c10::ScalarType usual = c10::get_default_dtype_as_scalartype();
    const bool told_by_values =
        type == c10::kLong || type == c10::kBool ||
        type == (usual == c10::kDouble ? c10::kComplexDouble : c10::kComplexFloat);
    if (type != usual && !(told_by_values && !(dense && (meta || empty)))) {
      list.push_back("dtype=torch." + std::string(facts_.dtype->name));
    }
  }

  void add_quantizer_suffixes(std::vector<std::string>& list) const {
    const at::Tensor& t = tensor_;
    try {
      list.push_back("quantization_scheme=torch." + c10::toString(t.qscheme()));
      if (is_per_tensor(t.qscheme())) {
        list.push_back("scale=" + exact_text(Number(t.q_scale())));
        list.push_back("zero_point=" + std::to_string(t.q_zero_point()));
      } else {
        list.push_back("scale=" + repr_of_part(t.q_per_channel_scales()));
        list.push_back("zero_point=" + repr_of_part(t.q_per_channel_zero_points()));
        list.push_back("axis=" + std::to_string(t.q_per_channel_axis()));
      }
    } catch (const c10::Error&) {
      list.emplace_back("quantization_scheme=unknown");  // An empty or meta one may have none.
    }
  }

  void add_autograd_suffixes(std::vector<std::string>& list) const {
    if (const std::string& name = subject_.autograd.node_name; !name.empty()) {
      list.push_back("grad_fn=<" + printable(name.substr(name.rfind(':') + 1), false) + '>');
    } else if (subject_.autograd.state != Summary::Grad::NotRequired) {
      list.emplace_back("requires_grad=True");
    }
    if (!facts_.names.empty()) {
      list.push_back("names=" + python_tuple(facts_.names, [](const std::string& name) {
                       return name.empty() ? "None" : '\'' + name + '\'';
                     }));
    }
  }

  const Subject& subject_;
  Facts& facts_;
  const at::Tensor& tensor_;
  const PrintOptions& options_;
  size_t indent_ = 0;
};

LOVELY_END_DETAIL
