// Writes the C++ line of each of its tensors to a file, and stops where a debugger can compare.
#include <ATen/Context.h>
#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/_neg_view.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <fstream>
#include <lovely/summarize.hpp>
#include <optional>

#include "support/tensor_samples.hpp"

namespace {

std::vector<at::Tensor> with_autograd() {
  const at::Tensor leaf = at::randn({8, 9}).requires_grad_();
  const at::Tensor kept = leaf.exp();
  kept.retain_grad();
  kept.sum().backward();
  const at::Tensor z = at::randn({3}, at::kComplexFloat).requires_grad_();
  z.abs().sum().backward();
  const at::Tensor scalar = at::ones({}).requires_grad_();
  scalar.mul(3).backward();
  const at::Tensor copied = leaf.mul(1);
  copied[0].fill_(2);
  std::vector<at::Tensor> all{
      leaf, kept, z, scalar, copied, leaf.t(), at::ones({2}).requires_grad_()};
  const c10::NoGradGuard no_grad;
  all.push_back(leaf[1]);
  return all;
}

std::vector<at::Tensor> dense_samples() {
  using namespace lovely::test;
  at::manual_seed(0);
  Random random(61);
  std::vector<at::Tensor> all = with_autograd();
  for (const at::ScalarType dtype : real_dtypes()) {
    const bool can_negate = dtype != at::kBool && dtype != find_dtype("Float8_e8m0fnu");
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const size_t count = 1 + pick(random, recipe % 3 == 0 ? 12 : 3000);
      const at::Tensor t = random_view(sample_tensor(dtype, recipe, count, random), random);
      all.push_back(can_negate && pick(random, 4) == 0 ? at::_neg_view(t) : t);
    }
  }
  for (const char* name : {"ComplexHalf", "BComplex32", "ComplexFloat", "ComplexDouble"}) {
    for (int recipe = 0; find_dtype(name) && recipe < kRecipes; ++recipe) {
      const at::ScalarType dtype = *find_dtype(name);
      const size_t count = 2 * (1 + pick(random, recipe % 2 == 0 ? 5 : 500));
      const at::Tensor parts = sample_tensor(c10::toRealValueType(dtype), recipe, count, random);
      const at::Tensor z = random_view(parts.view(dtype), random);
      all.push_back(recipe % 3 == 0 ? z : recipe % 3 == 1 ? z.conj() : at::_neg_view(z.conj()));
    }
  }
  const at::Tensor freed = at::ones({4});
  freed.storage().set_nbytes(0);
  all.insert(
      all.end(),
      {at::Tensor(), freed, at::arange(4.0).mul(2e-4), at::arange(3.0).log().mul(0),
       at::ones({1}, at::kByte).expand({1048575}), at::empty({0, 3}),
       at::empty({999, 999}, at::kMeta), at::_efficientzerotensor({3}),
       at::ones({2}, at::kByte).view(at::kBits8), at::randn({2, 1, 3, 1, 2, 2, 5}).transpose(0, 6),
       at::arange(99).expand({1 << 30, 99}), at::randn({3000, 3000}).select(1, 5)});
  return all;
}

/// Its node's name is not ASCII, and is local to this file, which g++ marks in type information.
struct Maß : torch::autograd::Function<Maß> {  // NOLINT(readability-identifier-naming)
  using Context = torch::autograd::AutogradContext;
  using List = torch::autograd::variable_list;
  static at::Tensor forward(Context*, const at::Tensor& x) { return x.sum(); }
  static List backward(Context*, const List&) { return {at::Tensor()}; }
};

}  // namespace

/// Keeps a value, and its address, alive in an optimised build.
template <class T>
void keep(const T& value) {
  asm volatile("" : : "r"(&value) : "memory");
}

extern "C" __attribute__((noinline)) void checkpoint() { asm volatile(""); }

__attribute__((noinline)) void descend(const at::Tensor& large, const at::Tensor& medium,
                                       int levels) {
  if (levels == 0) {
    checkpoint();
  } else {
    descend(large.add(1), medium.add(1), levels - 1);
  }
  keep(large);
  keep(medium);
}

__attribute__((noinline)) void step(const at::Tensor& loss) {
  keep(loss);  // BREAK step
}

std::vector<at::Tensor> samples;
// For debuggers that cannot index a vector.
at::Tensor* first_sample;

__attribute__((noinline)) void show_forms() {
  const at::Tensor tensor = at::arange(3.0).requires_grad_();
  tensor.sum().backward();
  const at::TensorBase base = tensor;  // NOLINT(performance-unnecessary-copy-initialization)
  const at::Tensor* pointer = &tensor;
  const at::Tensor* null = nullptr;
  const std::optional<at::Tensor> standard = tensor;
  const c10::optional<at::Tensor> own = tensor;
  const c10::optional<at::Tensor> none;
  const std::vector<at::Tensor> list{tensor, at::Tensor()};
  const at::TensorList view = list;
  const c10::IValue boxed = tensor;
  const c10::IValue integer = 3;
  const at::Tensor large = at::arange(1e6);
  const at::Tensor sparse = at::eye(2).to_sparse();
  const at::Tensor local = Maß::apply(tensor);
  uint64_t garbage[3] = {0x1234567, reinterpret_cast<uint64_t>(&tensor), 0};
  garbage[2] = reinterpret_cast<uint64_t>(at::ones({1}).unsafeGetTensorImpl());
  const auto* invalid = reinterpret_cast<const at::Tensor*>(garbage);
  const auto keep_all = [&](const auto&... values) { (keep(values), ...); };
  keep_all(tensor, base, pointer, null, standard, own, none, list, view, boxed, integer, large,
           sparse, local, invalid);
  checkpoint();
  keep_all(tensor, base, pointer, null, standard, own, none, list, view, boxed, integer, large,
           sparse, local, invalid);
}

int main(int count, char** arguments) {
  samples = dense_samples();
  first_sample = samples.data();
  keep(first_sample);
  std::ofstream expected(count > 1 ? arguments[1] : "/dev/null");
  for (const at::Tensor& t : samples) expected << lovely::summarize(t) << '\n';
  expected.close();
  show_forms();
  descend(at::randn({1000, 1000}), at::randn({256, 256}), 20);
  for (int i = 3; i > -3; --i) step(at::full({100000}, i).log().mul(i));
  return 0;
}
