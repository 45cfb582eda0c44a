// Every dtype in every kind of tensor, through every output.
#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/functorch/BatchedTensorImpl.h>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

using Shaper = std::function<at::Tensor(const at::Tensor&)>;

/// A way to make a tensor of some kind from a dense one, and what that does to the values.
struct Maker {
  const char* name;
  Shaper make;
  Shaper effect = [](const at::Tensor& t) { return t; };
};

Maker view_maker(const char* name, const Shaper& view) { return {name, view, view}; }

/// Sparse tensors are built from their members, since most dtypes cannot be converted.
at::Tensor sparse_like(const at::Tensor& dense, at::Layout layout) {
  const bool blocked = layout == at::kSparseBsr || layout == at::kSparseBsc;
  const at::Tensor places = at::arange(1, dense.numel() + 1).view(dense.sizes());
  const at::Tensor pattern =
      places.mul(places.sub(1).div(12, "floor").ne(2))
          .to_sparse(layout, blocked ? at::OptionalIntArrayRef({2, 3}) : c10::nullopt);
  const at::Tensor bytes = dense.flatten().view(at::kByte).view({dense.numel(), -1});
  const at::Tensor values = bytes.index({pattern.values().sub(1).clamp_min(0)})
                                .mul(pattern.values().ne(0).unsqueeze(-1))
                                .view(dense.scalar_type())
                                .squeeze(-1);
  const auto options = dense.options().layout(layout);
  if (layout == at::kSparse) {
    return at::_sparse_coo_tensor_unsafe(pattern.indices(), values, dense.sizes(), options);
  }
  const bool rows = layout == at::kSparseCsr || layout == at::kSparseBsr;
  return at::_sparse_compressed_tensor_unsafe(
      rows ? pattern.crow_indices() : pattern.ccol_indices(),
      rows ? pattern.col_indices() : pattern.row_indices(), values, dense.sizes(), options);
}

std::vector<Maker> makers() {
  std::vector<Maker> all{
      view_maker("dense", [](const auto& t) { return t; }),
      view_maker("few", [](const auto& t) { return t.slice(0, 1, 3).slice(1, 0, 2); }),
      view_maker("expanded",
                 [](const auto& t) {
                   return t.expand({3, 6, 12});
                 }),
      view_maker("overlapping",
                 [](const auto& t) {
                   return t.as_strided({20, 20}, {2, 1});
                 }),
      view_maker("conjugate", [](const auto& t) { return t.conj(); }),
      {"negative", [](const auto& t) { return at::_neg_view(t); },
       [](const auto& t) { return t.neg(); }},
      {"zero", [](const auto& t) { return at::_efficientzerotensor(t.sizes(), t.options()); },
       [](const auto& t) { return at::zeros_like(t); }},
      {"inference",
       [](const auto& t) {
         const c10::InferenceMode mode;
         return t.view(at::kByte).clone().view(t.scalar_type());
       }},
      {"functional",
       [](const auto& t) { return at::functionalization::impl::to_functional_tensor(t); }},
      {"batched", [](const auto& t) { return at::functorch::makeBatched(t.t(), 1, 1); }},
      {"mkldnn", [](const auto& t) { return t.to_mkldnn(); }},
      {"nested", [](const auto& t) { return at::_nested_tensor_from_tensor_list(t.unbind()); }},
  };
  for (const auto layout :
       {at::kSparse, at::kSparseCsr, at::kSparseCsc, at::kSparseBsr, at::kSparseBsc}) {
    all.push_back({"sparse", [layout](const auto& t) { return sparse_like(t, layout); },
                   [](const auto& t) { return t.index_fill(0, torch::tensor({2}), 0); }});
  }
  return all;
}

struct Sample {
  at::Tensor tensor;
  /// Its values in a wide dtype; undefined if it is opaque.
  at::Tensor values;
};

Sample sample_of(at::ScalarType dtype) {
  at::manual_seed(3);
  const at::Tensor numbers = at::randint(1, 100, {6, 12}, at::kDouble);
  const auto real = real_dtypes();
  if (at::isComplexType(dtype)) {
    const at::Tensor z = at::complex(numbers, -numbers.flip(0));
    return {z.to(dtype), z};
  }
  if (std::find(real.begin(), real.end(), dtype) != real.end()) {
    const at::Tensor t = numbers.to(dtype);
    return {t, t.to(at::kDouble)};
  }
  const auto size = static_cast<int64_t>(c10::elementSize(dtype));
  return {at::randint(256, {6, 12 * size}, at::kByte).view(dtype), {}};
}

at::Tensor magnitudes(const at::Tensor& t) {
  if (!t.is_complex()) return t;
  return (at::real(t).square() + at::imag(t).square()).sqrt();
}

void check_values(const at::Tensor& t, const Summary& summary, const at::Tensor& expected) {
  CHECK(differences(summary, magnitudes(expected)) == kNone);
  CHECK(summary.shape == expected.sizes().vec());
  REQUIRE(static_cast<int64_t>(summary.slices.size()) == std::min<int64_t>(expected.size(0), 9));
  for (size_t i = 0; i < summary.slices.size(); ++i) {
    CHECK(differences(summary.slices[i], magnitudes(expected[static_cast<int64_t>(i)])) == kNone);
  }
  auto values = to_vector<c10::complex<double>>(t);
  CHECK(at::from_blob(values.data(), expected.sizes(), at::kComplexDouble)
            .equal(expected.to(at::kComplexDouble).resolve_conj()));
  CHECK(summary.values.size() == (values.size() <= 10 ? values.size() : 0));
}

void check_outputs(const at::Tensor& t, const at::Tensor& expected) {
  const Warnings warnings;
  const Summary summary = summarize(t, with_depth(2));
  CAPTURE(to_string(summary));
  const bool float4 = summary.dtype == "float4_e2m1fn_x2";
  CHECK(summary.state ==
        (expected.defined() || float4 ? Summary::State::Readable : Summary::State::Opaque));
  if (expected.defined()) check_values(t, summary, expected);
  CHECK_THAT(to_json(summary), ContainsSubstring(R"("dtype":")" + summary.dtype + '"'));
  CHECK_THAT(repr(t), ContainsSubstring("tensor(") && !ContainsSubstring("unreadable"));
  const Description description = describe(t);
  CHECK(description.numel == summary.numel);
  CHECK(description.element_size == t.element_size());
  CHECK(description.requires_grad == t.requires_grad());
  CHECK(warnings.text.empty());
}

/// Undefined where LibTorch cannot make this combination.
at::Tensor try_to(const Shaper& make, const at::Tensor& t) {
  const Warnings beta_features;
  try {
    return make(t);
  } catch (const c10::Error&) {
    return {};
  }
}

/// Zero bits, or a sign, that mean something else in this dtype have tests of their own.
bool is_special(const std::string& kind, at::ScalarType dtype) {
  if (kind == "negative" && !at::isFloatingType(dtype) && !at::isComplexType(dtype)) return true;
  if (dtype == find_dtype("Float4_e2m1fn_x2")) return kind == "sparse";
  return dtype == find_dtype("Float8_e8m0fnu") &&
         (kind == "sparse" || kind == "zero" || kind == "negative");
}

TEST_CASE("Every dtype in every kind has true outputs, with and without a gradient") {
  std::map<std::string, int> made;
  for (int type = 0; type < static_cast<int>(at::ScalarType::Undefined); ++type) {
    const auto dtype = static_cast<at::ScalarType>(type);
    if (at::isQIntType(dtype)) continue;  // See quantized_test.cpp.
    const Warnings experimental_dtypes;
    const Sample sample = sample_of(dtype);
    for (const Maker& maker : makers()) {
      CAPTURE(dtype, maker.name);
      const at::Tensor t = try_to(maker.make, sample.tensor);
      if (!t.defined() || is_special(maker.name, dtype)) continue;
      ++made[maker.name];
      CAPTURE(t.layout());
      const at::Tensor expected =
          sample.values.defined() ? maker.effect(sample.values) : at::Tensor();
      check_outputs(t, expected);

      const at::Tensor leaf =
          try_to([](const auto& input) { return input.detach().requires_grad_(); }, t);
      if (!leaf.defined() || !expected.defined()) continue;
      leaf.mutable_grad() = t;
      check_outputs(leaf, expected);
      CHECK(differences(*summarize(leaf).grad, magnitudes(expected)) == kNone);
    }
    const at::Tensor meta = at::empty({1 << 20, 1 << 20}, at::device(at::kMeta).dtype(dtype));
    CHECK_THAT(line(meta),
               EndsWith(" (" + std::to_string(meta.element_size()) + " TiB) meta meta"));
    CHECK_THAT(repr(meta), StartsWith("tensor(..., device='meta', size=(1048576, 1048576)"));
  }
  for (const Maker& maker : makers()) {
    CAPTURE(maker.name);
    CHECK((made[maker.name] >= 2 || (maker.name == std::string("mkldnn") && !at::hasMKLDNN())));
  }
}

TEST_CASE("Complex tensors use the magnitude") {
  const at::Tensor z =
      at::complex(torch::tensor({3.0, 0.0, -6.0}), torch::tensor({4.0, -1.0, 8.0}));
  CHECK(
      line(z.conj()) ==
      "tensor[3] c64 |x|∈[1.000, 10.000] μ=5.333 σ=4.509 [3.000-4.000j, 0.+1.000j, -6.000-8.000j]");
  CHECK(line(at::imag(z.conj())) ==
        "tensor[3] x∈[-8.000, 1.000] μ=-3.667 σ=4.509 [-4.000, 1.000, -8.000]");
  CHECK(line(at::complex(torch::tensor({kInf, 1.0}), torch::tensor({kNan, -kInf}))) ==
        "tensor[2] c64 +Inf! NaN! [inf+nanj, 1.000-infj]");
  CHECK_THAT(line(at::complex(at::full({11}, 3e38), at::full({11}, 3e38))),
             EndsWith("μ=4.243e+38 σ=0."));
}

TEST_CASE("Negative views of integers wrap as LibTorch's do") {
  for (const at::ScalarType dtype : {at::kByte, at::kChar, at::kShort, at::kInt, at::kLong}) {
    Random random(1);
    const at::Tensor t = sample_tensor(dtype, 0, 140000, random);
    CHECK(differences(summarize(at::_neg_view(t)), t.neg()) == kNone);
  }
  CHECK_THAT(line(at::_neg_view(at::ones({1}).expand({int64_t{1} << 40}))),
             EndsWith("μ=-1.000 σ=0."));
}

TEST_CASE("Float4 is decoded, two values to an element") {
  const auto float4 = find_dtype("Float4_e2m1fn_x2");
  if (!float4) SKIP("this LibTorch has no float4");
  const at::Tensor t = torch::tensor({0x10, 0x32, 0x54, 0x76, 0xf9}, at::kByte).view(*float4);
  CHECK(to_vector<float>(t) == std::vector<float>{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, -6});
  CHECK(line(t.slice(0, 3)) ==
        "tensor[2] float4_e2m1fn_x2 n=4 x∈[-6.000, 6.000] μ=0.875 σ=5.329 [4.000, 6.000, -0.500, "
        "-6.000]");
  const at::Tensor sparse = at::_sparse_coo_tensor_unsafe(torch::tensor({{1}}), t.slice(0, 3, 4),
                                                          {3}, t.options().layout(at::kSparse));
  CHECK(to_vector<float>(sparse) == std::vector<float>{0, 0, 4, 6, 0, 0});
  CHECK(summarize(sparse).stats->zeros == 4);
}

TEST_CASE("Bit containers are opaque") {
  const at::Tensor t = torch::tensor({1, -1}, at::kShort).view(at::kBits16);
  CHECK(line(t) == "tensor[2] bits16 opaque");
  CHECK(repr(t) == "tensor([    1, 65535], dtype=torch.bits16)");
}

TEST_CASE("Nested tensors mark their ragged dimensions") {
  const at::Tensor t = at::_nested_tensor_from_tensor_list({at::ones({1, 2}), at::zeros({2, 2})});
  CHECK(line(t, with_depth(1)) ==
        "tensor[2, *, 2] nested n=6 x∈[0., 1.000] μ=0.333 σ=0.516 "
        "[[[1.000, 1.000]], [[0., 0.], [0., 0.]]]\n"
        "  tensor[1, 2] μ=1.000 σ=0. [[1.000, 1.000]]\n"
        "  tensor[2, 2] n=4 all_zeros [[0., 0.], [0., 0.]]");
  CHECK(summarize(t.transpose(1, 2)).stats->zeros == 4);
  CHECK(repr(t) ==
        "nested_tensor([\n  tensor([[1., 1.]]),\n  tensor([[0., 0.],\n          [0., 0.]])\n])");
  CHECK(line(at::_nested_tensor_from_tensor_list({})) == "tensor[0] nested empty");
}

TEST_CASE("More than 64 dimensions") {
  std::vector<int64_t> shape(100, 1);
  shape[40] = 2;
  const at::Tensor t = torch::tensor({1, 3}).view(shape);
  const Summary summary = summarize(at::_neg_view(t), with_depth(64));
  CHECK(summary.stats->mean() == -2.0);
  CHECK_THAT(line(t), EndsWith("3" + std::string(100, ']')));
  CHECK_THAT(repr(t), EndsWith("3" + std::string(100, ']') + ')'));
  CHECK_THAT(repr(at::ones(std::vector<int64_t>(2000, 1))),
             ContainsSubstring("too many dimensions"));
}

TEST_CASE("Storage that was resized away is unreadable, and says why") {
  const at::Tensor whole = at::ones({4, 100}).requires_grad_();
  const at::Tensor row = whole.detach()[2];
  whole.mutable_grad() = at::zeros({4, 100});
  whole.storage().set_data_ptr_noswap(at::DataPtr(nullptr, at::kCPU));
  whole.storage().set_nbytes(0);
  CHECK(line(whole) ==
        "tensor[4, 100] n=400 (1.56 KiB) unreadable: storage holds 0 of 1600 bytes grad={ "
        "all_zeros }");
  CHECK(line(row) == "tensor[100] unreadable: storage holds 0 of 1200 bytes");
  CHECK(repr(row) == "tensor(<unreadable: storage holds 0 of 1200 bytes>, size=(100,))");
  CHECK(summarize(whole, with_depth(1)).slices.at(3).state == Summary::State::Unreadable);
  CHECK(describe(row).storage_bytes == 0);
  CHECK(describe(row).data_ptr == nullptr);
  CHECK(line(at::from_blob(nullptr, {3}, at::kFloat)) == "tensor[3] unreadable: null data pointer");

  const at::Tensor sparse = at::eye(3).to_sparse();
  const at::Tensor nested = at::_nested_tensor_from_tensor_list({at::ones({2}), at::ones({3})});
  sparse._values().storage().set_nbytes(4);
  nested.storage().set_nbytes(8);
  for (const at::Tensor& t : {sparse, nested}) {
    CHECK_THAT(summarize(t, with_depth(1)).reason, StartsWith("storage holds "));
    CHECK(describe(t).unreadable_reason == summarize(t).reason);
    CHECK_THAT(repr(t), ContainsSubstring("<unreadable: "));
  }
}

TEST_CASE("A layout from the future is unreadable") {
  struct Future : c10::TensorImpl {
    Future()
        : TensorImpl(c10::DispatchKeySet(c10::DispatchKey::CPU), caffe2::TypeMeta::Make<float>(),
                     at::Device(at::kCPU)) {
      set_sizes_contiguous({2});
      layout_policy_ = true;
    }
    c10::Layout layout_custom() const override { return static_cast<c10::Layout>(99); }
  };
  const at::Tensor t(c10::make_intrusive<Future>());
  CHECK_THAT(line(t), StartsWith("tensor[2] unreadable: "));
  CHECK_THAT(repr(t), StartsWith("tensor(<unreadable: "));
  CHECK(describe(t).numel == 2);
}

}  // namespace
}  // namespace lovely::test
