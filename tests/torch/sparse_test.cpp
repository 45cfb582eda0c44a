#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TEST_CASE("Implicit zeros count, and nothing is densified") {
  CHECK(line(at::eye(3).to_sparse()) ==
        "tensor[3, 3] sparse_coo n=9 nnz=3 x∈[0., 1.000] μ=0.333 σ=0.500 "
        "[[1.000, 0., 0.], [0., 1.000, 0.], [0., 0., 1.000]]");
  const Warnings beta_features;
  const at::Tensor huge =
      at::sparse_coo_tensor(torch::tensor({{1}, {7}}), torch::tensor({-1.0}), {1000000, 1000000});
  const std::string contents = " x∈[-1.000 |▁        █| 0.] μ=-1.000e-12 σ=1.000e-06";
  CHECK(line(huge) == "tensor[1000000, 1000000] sparse_coo n=1000000000000 nnz=1" + contents);
  CHECK(line(huge.to_sparse_csr()) ==
        "tensor[1000000, 1000000] sparse_csr n=1000000000000 nnz=1 (7.63 MiB)" + contents);
  const Summary deep = summarize(huge.to_sparse_csr(), with_depth(1));
  CHECK(to_string(deep.slices.at(0)) == "tensor[1000000] sparse_csr nnz=0 all_zeros");
  CHECK(deep.slices.at(1).stats->mean() == -1e-6);
}

void check_against_dense(const at::Tensor& sparse, const at::Tensor& dense) {
  CAPTURE(sparse.layout(), dense.sizes());
  const Summary summary = summarize(sparse, with_depth(2));
  CHECK(differences(summary, dense) == kNone);
  CHECK(to_vector<double>(sparse) == to_vector<double>(dense));
  const int64_t last = dense.size(0) - 1;
  CHECK(differences(summary.slices.back(), dense[last]) == kNone);
  if (dense.dim() > 2)
    CHECK(differences(summary.slices.back().slices.at(1), dense[last][1]) == kNone);
}

TEST_CASE("Uncoalesced and hybrid COO tensors match their dense forms, and stay uncoalesced") {
  at::manual_seed(5);
  for (int64_t round = 0; round < 30; ++round) {
    const int64_t sparse_rank = round % 4;
    std::vector<int64_t> value_shape(static_cast<size_t>(4 - sparse_rank), 4);
    value_shape[0] = round;
    const at::Tensor t =
        at::sparse_coo_tensor(at::randint(4, {sparse_rank, round}, at::kLong),
                              at::randint(-3, 4, value_shape, at::kDouble), {4, 4, 4});
    at::Tensor dense = at::zeros({4, 4, 4}, at::kDouble);
    for (int64_t entry = 0; entry < round; ++entry) {
      at::Tensor place = dense;
      for (int64_t dim = 0; dim < sparse_rank; ++dim) place = place[t._indices()[dim][entry]];
      place += t._values()[entry];
    }
    check_against_dense(t, dense);
    CHECK(t._nnz() == round);
  }
}

TEST_CASE("Batched and hybrid compressed tensors match their dense forms") {
  const Warnings beta_features;
  at::manual_seed(6);
  const at::Tensor mask = at::rand({6, 4}).lt(0.3);
  for (const auto layout : {at::kSparseCsr, at::kSparseCsc, at::kSparseBsr, at::kSparseBsc}) {
    const std::vector<int64_t> block{3, 2};
    const bool blocked = layout == at::kSparseBsr || layout == at::kSparseBsc;
    const auto blocks = blocked ? at::OptionalIntArrayRef(block) : c10::nullopt;
    const at::Tensor batched = at::randn({2, 6, 4}) * mask;
    const at::Tensor hybrid = at::randn({6, 4, 5}) * mask.unsqueeze(2);
    check_against_dense(batched.to_sparse(layout, blocks), batched);
    check_against_dense(hybrid.to_sparse(layout, blocks, 1), hybrid);
    check_against_dense(at::zeros({6, 4}).to_sparse(layout, blocks), at::zeros({6, 4}));
  }
}

TEST_CASE("An embedding's sparse gradient shows") {
  const at::Tensor weight = at::zeros({5, 4}).requires_grad_();
  at::embedding(weight, torch::tensor({1, 1, 3}), -1, false, /*sparse=*/true).sum().backward();
  CHECK(line(weight) == "tensor[5, 4] n=20 all_zeros grad={ x∈[0., 2.000] μ=0.600 σ=0.821 }");
}

TEST_CASE("An index out of range is reported, not followed") {
  const at::Tensor t = at::_sparse_coo_tensor_unsafe(torch::tensor({{0, 1 << 30}}), at::ones({2}),
                                                     {3}, at::TensorOptions(at::kSparse));
  CHECK(line(t) == "tensor[3] sparse_coo nnz=2 unreadable: a sparse index is out of range");
}

TEST_CASE("The repr of a sparse tensor lists its members") {
  CHECK(repr(at::eye(2).to_sparse()) ==
        "tensor(indices=tensor([[0, 1],\n"
        "                       [0, 1]]),\n"
        "       values=tensor([1., 1.]),\n"
        "       size=(2, 2), nnz=2, layout=torch.sparse_coo)");
}

TEST_CASE("A slice of a sparse tensor reads only its own entries") {
  // A column that is out of range spoils its own row and no other.
  const at::Tensor csr = at::_sparse_csr_tensor_unsafe(
      torch::tensor({0, 1, 3, 4}), torch::tensor({2, 0, 1, 99}),
      torch::tensor({1.0, 2.0, 3.0, 4.0}), {3, 3}, at::TensorOptions().layout(at::kSparseCsr));
  const Summary summary = summarize(csr, with_depth(1));
  CHECK_THAT(to_string(summary.slices.at(1)), EndsWith("[2.000, 3.000, 0.]"));
  CHECK(summary.slices.at(2).reason == "a sparse index is out of range");
}

}  // namespace
}  // namespace lovely::test
