// Python's repr of each kind of tensor.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include <string>
#include <vector>

#include "lovely/detail/autograd.hpp"
#include "lovely/detail/facts.hpp"
#include "lovely/detail/format/python_values.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/source/open.hpp"

LOVELY_BEGIN_DETAIL

template <class Items, class ToText>
std::string python_tuple(const Items& items, ToText to_text) {
  return '(' + join(items, ", ", to_text) + (items.size() == 1 ? ",)" : ")");
}

inline std::string repr_of(const at::Tensor& t, const PrintOptions& options);

/// Use it in a QuietScope.
class ReprWriter {
 public:
  ReprWriter(const at::Tensor& t, const PrintOptions& options)
      : wrapped_(t), it_(classify(t)), facts_(it_.facts), options_(options) {}

  std::string text() {
    if (facts_.state == Summary::State::Undefined) return "tensor(undefined)";
    const std::string prefix = it_.kind == Kind::Nested ? "nested_tensor(" : "tensor(";
    indent_ = prefix.size();
    std::string body;
    if (facts_.state != Summary::State::Unreadable) attempt(facts_, [&] { body = contents(); });
    if (facts_.state == Summary::State::Unreadable) {
      body = "<unreadable: " + printable(facts_.reason, false) + '>';
    }
    return with_suffixes(prefix + body, suffixes(), indent_, facts_.layout == "sparse_coo",
                         options_.linewidth);
  }

 private:
  std::string contents() const {
    const RawOperatorScope raw;
    if (it_.kind == Kind::Nested) return facts_.numel ? nested_contents() : "...";
    if (it_.kind == Kind::Sparse && !is_python_subclass(it_.tensor)) return sparse_contents();
    return values(it_, indent_);
  }

  std::string values(const Classified& it, size_t indent) const {
    if (it.facts.state == Summary::State::Unreadable) cannot_read(it.facts.reason);
    if (it.facts.device == "meta") return "...";
    if (it.facts.state == Summary::State::Empty) return "[]";
    if (it.facts.shape.size() > 1000) cannot_read("too many dimensions to print");
    // Python shows the bytes of float4 as floats. Opaque dtypes, where it raises, show as bits.
    const bool float4 = dtype_of(it.tensor).family == Family::Float4;
    const bool bits = float4 || it.facts.state == Summary::State::Opaque;
    DenseSource source = bits ? stored_bits(it) : open_dense(it);
    const bool abridged = it.facts.numel > options_.threshold && !it.facts.shape.empty();
    std::vector<Number> real;
    std::vector<Number> imag;
    const auto keep = [&](const Value& value) {
      const uint64_t mask = UINT64_MAX >> (64 - 8 * std::min(it.facts.element_size, 8));
      real.push_back(float4 ? Number(value.real.as<double>())
                     : bits ? Number(value.real.as<uint64_t>() & mask)
                            : value.real);
      if (value.imag) imag.emplace_back(*value.imag);
    };
    if (!abridged) source.for_each_value(keep);
    if (abridged && options_.edgeitems > 0) source.edges(options_.edgeitems).for_each_value(keep);
    return PythonValues(std::move(real), std::move(imag), it.facts.shape, abridged, options_)
        .text(indent);
  }

  std::string sparse_contents() const {
    return join(sparse_members(it_.tensor), ",\n" + std::string(indent_, ' '), [&](const auto& m) {
      const Classified member = classify(m.second);
      const std::string prefix = m.first + std::string("=tensor(");
      const bool unseen = member.facts.numel == 0 || m.second.is_meta();
      return prefix + values(member, indent_ + prefix.size()) +
             (unseen ? ", " + size_suffix(member.facts) : "") + ')';
    });
  }

  std::string nested_contents() const {
    const Tensors components = nested_components(it_.tensor);
    const auto count = static_cast<int64_t>(components.size());
    const int64_t edge = options_.edgeitems;
    const bool cut = facts_.numel > options_.threshold && count - edge > edge;
    std::string text = "[\n";
    for (int64_t i = 0; i < count; ++i) {
      const bool gap = cut && i == edge;
      text += "  ";
      for (const char c : gap ? "..." : repr_of(components[static_cast<size_t>(i)], options_)) {
        text.append(1, c).append(c == '\n' ? "  " : "");
      }
      if (gap) i = count - edge - 1;
      text += i + 1 < count ? ",\n" : "\n";
    }
    return text + ']';
  }

  static std::string size_suffix(const Summary& facts) {
    return "size=" + python_tuple(facts.shape, size_text);
  }

  std::vector<std::string> suffixes() const {
    std::vector<std::string> list;
    if (facts_.device != "cpu" && !facts_.device.empty())
      list.push_back("device='" + facts_.device + '\'');
    if (it_.kind != Kind::Nested) add_type_suffixes(list);
    if (it_.kind == Kind::Quantized && facts_.state != Summary::State::Unreadable) {
      add_quantizer_suffixes(list);
    }
    if (it_.kind != Kind::Nested && facts_.layout != "strided" && !facts_.layout.empty()) {
      list.push_back((it_.kind == Kind::Mkldnn ? "layout=torch._" : "layout=torch.") +
                     facts_.layout);
    }
    add_autograd_suffixes(list);
    return list;
  }

  void add_type_suffixes(std::vector<std::string>& list) const {
    const bool dense = it_.kind != Kind::Sparse && it_.kind != Kind::Quantized;
    const bool meta = facts_.device == "meta";
    const bool empty = facts_.state == Summary::State::Empty;
    const bool hidden = !dense || meta || facts_.state == Summary::State::Unreadable;
    if (has_shape(facts_) &&
        (hidden || (empty ? facts_.shape.size() != 1 : options_.edgeitems == 0))) {
      list.push_back(size_suffix(facts_));
    }
    if (facts_.nnz && !meta) list.push_back("nnz=" + std::to_string(*facts_.nnz));

    const c10::ScalarType type = it_.tensor.scalar_type();
    const c10::ScalarType usual = c10::get_default_dtype_as_scalartype();
    const bool told_by_values =
        type == c10::kLong || type == c10::kBool ||
        type == (usual == c10::kDouble ? c10::kComplexDouble : c10::kComplexFloat);
    if (type != usual && !(told_by_values && !(dense && (meta || empty)))) {
      list.push_back("dtype=torch." + facts_.dtype);
    }
  }

  void add_quantizer_suffixes(std::vector<std::string>& list) const {
    const at::Tensor& t = it_.tensor;
    try {
      list.push_back("quantization_scheme=torch." + c10::toString(t.qscheme()));
      if (is_per_tensor(t.qscheme())) {
        list.push_back("scale=" + exact_text(Number(t.q_scale())));
        list.push_back("zero_point=" + std::to_string(t.q_zero_point()));
      } else {
        list.push_back("scale=" + repr_of(t.q_per_channel_scales(), options_));
        list.push_back("zero_point=" + repr_of(t.q_per_channel_zero_points(), options_));
        list.push_back("axis=" + std::to_string(t.q_per_channel_axis()));
      }
    } catch (const c10::Error&) {
      list.emplace_back("quantization_scheme=unknown");  // An empty or meta one may have none.
    }
  }

  void add_autograd_suffixes(std::vector<std::string>& list) const {
    const AutogradFacts autograd = autograd_facts(wrapped_);
    if (const std::string& name = autograd.grad_fn; !name.empty()) {
      list.push_back("grad_fn=<" + printable(name.substr(name.rfind(':') + 1), false) + '>');
    } else if (autograd.state != Summary::Grad::NotRequired) {
      list.emplace_back("requires_grad=True");
    }
    if (!facts_.names.empty()) {
      list.push_back("names=" + python_tuple(facts_.names, [](const std::string& name) {
                       return name.empty() ? "None" : '\'' + name + '\'';
                     }));
    }
    if (const at::Tensor tangent = tangent_of(wrapped_); tangent.defined()) {
      list.push_back("tangent=" + repr_of(tangent, options_));
    }
  }

  const at::Tensor& wrapped_;
  Classified it_;
  Summary& facts_;
  const PrintOptions& options_;
  size_t indent_ = 0;
};

inline std::string repr_of(const at::Tensor& t, const PrintOptions& options) {
  return ReprWriter(t, options).text();
}

LOVELY_END_DETAIL
