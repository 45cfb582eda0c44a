// A LibTorch of the future, in which some private names are gone. They are renamed while its
// headers are read, which changes no layout, and lovely is included afterwards.
// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
#define inputs_ renamed_inputs_
#define attr_version_ renamed_attr_version_
#define _nnz renamed_nnz
#define bdim renamed_bdim
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/eye.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/variable.h>
#undef inputs_
#undef attr_version_
#undef _nnz
#undef bdim

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <lovely/detail/debugger/layout_table.hpp>
#include <lovely/trace.hpp>

TEST_CASE("A private name that is gone costs only what needs it") {
  using Catch::Matchers::ContainsSubstring;
  const at::Tensor t = at::eye(2);
  CHECK(lovely::summarize(t).stats->mean() == 0.5);
  CHECK(lovely::summarize(t.to_sparse()).reason == "this LibTorch lacks _nnz()");
  CHECK(lovely::summarize(at::functorch::makeBatched(t, 0, 1)).reason ==
        "this LibTorch lacks bdim()");
  for (int round = 0; round < 2; ++round) {
    CHECK_THROWS_WITH(lovely::NanTracer(), ContainsSubstring("this LibTorch hides them"));
  }
  CHECK_THAT(lovely::detail::layout::make_table().data(),
             ContainsSubstring("missing ViewMeta::attr_version_") && ContainsSubstring("\nnumel "));
}
