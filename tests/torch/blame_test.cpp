// Whom the tracer blames, where that is hard to tell.

#include <ATen/TensorIterator.h>

#include "lovely/trace.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

// As a real collective does, it returns before its result is written.
TORCH_LIBRARY(lovely_c10d, library) {
  library.def("gather(Tensor x) -> Tensor",
              [](const at::Tensor& x) { return at::full_like(x, NAN); });
}

std::optional<NanFinding> blame(const std::function<void()>& run, bool inf = false) {
  const NanTracer tracer({inf});
  run();
  return tracer.first();
}

std::string inf_source(const std::function<void()>& run) {
  const NanFinding finding = blame(run).value();
  return finding.inf_source ? finding.inf_source->op : "none";
}

std::string inf_maker(const std::function<void()>& run) {
  const std::optional<NanFinding> finding = blame(run, true);
  return finding ? c10::str(finding->call.op, " at ", c10::IntArrayRef(finding->index.value()))
                 : "quiet";
}

TEST_CASE("A mask does not take the blame for an overflow") {
  const at::Tensor upper = at::ones({2, 2}).triu(1) > 0;
  // The oldest LibTorch has no matmul for float16 on the CPU.
  const at::Tensor q = at::full({2, 2}, 2e19);
  CHECK(inf_source([&] { q.matmul(q).masked_fill(upper, -kInf).softmax(-1); }) == "aten::matmul");
  CHECK(inf_source([&] {
          (q.matmul(q) + at::full({2, 2}, -kInf).tril(-1).mul(1).clamp_min(-9)).softmax(-1);
        }) == "aten::matmul");
  CHECK(inf_source([&] {
          q.matmul(q).masked_fill(upper, -kInf).mul(0.5).to(at::kDouble).softmax(-1);
        }) == "aten::matmul");
  CHECK(inf_source([&] { q.masked_fill(upper | true, -kInf).softmax(-1); }) == "aten::masked_fill");
  CHECK(inf_source([&] {
          q.matmul(q).masked_fill(upper.t(), -kInf).clamp_max(1)[1][0].view({1}).softmax(-1);
        }) == "aten::masked_fill");
}

TEST_CASE("An Inf among the inputs does not excuse a new one") {
  const at::Tensor x = torch::tensor({-kInf, 1e30});
  CHECK(inf_maker([&] { x * 1e30; }) == "aten::mul at [1]");
  CHECK(inf_maker([&] { x.clone().mul_(-1e30); }) == "aten::mul_ at [1]");
  CHECK(inf_maker([&] { x.exp(); }) == "aten::exp at [1]");
  CHECK(inf_maker([&] { x.to(at::kHalf); }) == "aten::to at [1]");
  CHECK(inf_maker([&] {
          at::_foreach_mul({x.slice(0, 0, 1), x.slice(0, 1)}, -1e30);
        }) == "aten::_foreach_mul at [0]");
  const at::Tensor rows = torch::tensor({{-kInf, 0.0}, {-3e38, -3e38}});
  CHECK(inf_maker([&] { rows.sum(1); }) == "aten::sum at [0]");
  CHECK(inf_maker([&] {
          at::addmm(rows[0], at::full({1, 1}, 1e30), at::full({1, 2}, -1e30));
        }) == "aten::addmm at [0, 1]");
  const auto harmless = [&] {
    (x.neg().abs() + at::ones({5, 2})).repeat({2, 2}).sum(0);
    x.slice(0, 0, 1).view({1, 1}).matmul(at::full({1, 3}, -1.0));
    x.log_softmax(0);
  };
  CHECK(inf_maker(harmless) == "quiet");
}

TEST_CASE("The source of an Inf outlives writes to other parts of its storage") {
  const auto run = [](bool overwrite) {
    return inf_source([&] {
      const at::Tensor x = at::ones({4});
      x.narrow(0, 0, 2).div_(0);
      x.narrow(0, 2, 2).mul_(2);
      if (overwrite) x.fill_(kInf);
      x.sub(x);
    });
  };
  CHECK(run(false) == "aten::div_");
  CHECK(run(true) == "aten::fill_");
}

TEST_CASE("A NaN that an operator saved for backward is that operator's") {
  const at::Tensor logits = torch::tensor({{0.0, 1.0}, {-kInf, -kInf}}).requires_grad_();
  const auto loss = [&] { return at::cross_entropy_loss(logits, torch::tensor({1, -100})); };
  CHECK(!blame([&] { loss(); }));
  const NanFinding finding = blame([&] { loss().backward(); }).value();
  CHECK(!finding.from_outside);
  CHECK_THAT(without_sites(finding),
             StartsWith("NaN made by aten::cross_entropy_loss, in a tensor saved for backward\n") &&
                 ContainsSubstring("-Inf!(2)"));

  const auto all_ignored = [] {
    at::cross_entropy_loss(at::ones({2, 3}), torch::tensor({-100, -100}));
  };
  CHECK_THAT(without_sites(blame(all_ignored).value()),
             ContainsSubstring("input  target: tensor[2] i64 μ=-100.000"));
}

TEST_CASE("An operator that overwrites its own input still gets the blame") {
  at::Tensor x = at::zeros({2});
  CHECK(!blame([&] { x.div_(x); }).value().from_outside);
  x.fill_(-1);
  CHECK(!blame([&] { at::sqrt_out(x, x); }).value().from_outside);
}

TEST_CASE("The padding of CTC's workspace does not change the finding") {
  for (const bool memory_holds_nan : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(memory_holds_nan, false);
    const at::Tensor scores = at::zeros({4, 2, 3}).requires_grad_();
    const std::optional<NanFinding> finding = blame([&] {
      at::ctc_loss(scores, torch::tensor({{1, 1, 1}, {1, 0, 0}}), {2, 3}, {3, 1}).backward();
    });
    at::globalContext().setDeterministicAlgorithms(false, false);
    CHECK_THAT(without_sites(finding.value()), StartsWith("NaN made by CtcLossBackward0"));
  }
}

TEST_CASE("A forward-mode tangent is an output too") {
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const std::optional<NanFinding> finding = blame([] {
    at::_unpack_dual(at::_make_dual(at::zeros({2}), at::zeros({2}), 0).exp().sub(1).sqrt(), 0);
  });
  torch::autograd::forward_ad::exit_dual_level(level);
  CHECK_THAT(without_sites(finding.value()),
             StartsWith("NaN made by aten::sqrt, in tangent of result at [0]"));
}

TEST_CASE("Operators in the program's own parallel region are found") {
  const auto in_region = [] {
    const at::Tensor tasks = at::zeros({2});
    at::TensorIterator::borrowing_nullary_op(tasks).for_each(
        [](char**, const int64_t*, int64_t, int64_t) { at::full({1}, -1.0).sqrt(); }, 1);
  };
  CHECK(blame(in_region).value().call.op == "aten::sqrt");
}

TEST_CASE("Memory that is not written yet is not read") {
  const auto gather = c10::Dispatcher::singleton()
                          .findSchemaOrThrow("lovely_c10d::gather", "")
                          .typed<at::Tensor(const at::Tensor&)>();
  CHECK(!blame([&] { gather.call(at::ones({2})); }));
  const NanFinding received = blame([&] { gather.call(at::ones({2})).exp(); }).value();
  CHECK((!received.from_outside &&
         received.unknown_origin == "it may have come from another process"));

  const at::Tensor there = on_fake_device(at::ones({2}));
  at::Tensor here = at::zeros({2});
  fake_device().after_read = [&] { here.data_ptr<float>()[0] = NAN; };
  CHECK(!blame([&] { here.copy_(there, /*non_blocking=*/true); }));
  fake_device().after_read = nullptr;
}

TEST_CASE("The tracer says what it could not read, and then claims no origin") {
  const at::Tensor there = on_fake_device(at::full({2}, -1.0));
  const Warnings warnings;
  NanTracer tracer;
  fake_device().sticky_error = "the device is busy";
  const at::Tensor root = there.sqrt().neg();
  fake_device().sticky_error.clear();
  CHECK((!tracer.first() && tracer.unread_outputs() == 2));
  CHECK_THAT(
      warnings.text,
      StartsWith(
          "lovely::NanTracer: an output of aten::sqrt could not be read (the device is busy)") &&
          !ContainsSubstring("neg"));
  root.exp();
  CHECK_THAT(without_sites(tracer.first().value()),
             StartsWith("NaN of unknown origin, first seen by aten::exp") &&
                 ContainsSubstring("2 outputs could not be read"));

  tracer.reset();
  root.exp();
  CHECK(tracer.first().value().unknown_origin == "it may have been made before reset()");
  CHECK_THAT(
      to_json(tracer.first().value()),
      ContainsSubstring(R"("unread_outputs":0,"other_inf_sources":[],"is_raw_write":false,)"));
}

TEST_CASE("A sparse update is judged by the rows that it writes") {
  const at::Tensor weight = at::ones({100, 4});
  weight[50][0] = kNan;
  weight[7][2] = kInf;
  const auto update = [&](int64_t row) {
    weight.add_(at::sparse_coo_tensor(torch::tensor({row, row}).view({1, 2}),
                                      at::full({2, 4}, -kInf), {100, 4}));
  };
  CHECK(!blame(
      [&] {
        weight.add_(at::sparse_coo_tensor(torch::tensor({{3}}), at::ones({1, 4}), {100, 4}));
      },
      true));
  CHECK(blame([&] { update(7); }).value().index == std::vector<int64_t>{7, 2});
}

TEST_CASE("Where several calls made an Inf, each is named") {
  const at::Tensor row = torch::tensor({{false}, {true}});
  const at::Tensor x = torch::tensor({{0.0, 1.0}, {1.0, 1.0}});
  const NanFinding finding = blame([&] { x.log().masked_fill(row, -kInf).softmax(-1); }).value();
  CHECK_THAT(without_sites(finding), ContainsSubstring("made by:\n  aten::log") &&
                                         ContainsSubstring("Or by:\n  aten::masked_fill"));
}

TEST_CASE("Adding to some elements is judged by those elements") {
  const at::Tensor second = torch::tensor({1});
  const at::Tensor masked = torch::tensor({-kInf, -3e38});
  const at::Tensor low = torch::tensor({-3e38});
  CHECK(inf_maker([&] { masked.index_add(0, second, low); }) == "aten::index_add at [1]");
  const at::Tensor with_nan = torch::tensor({kInf - kInf, 1e30});
  CHECK(inf_maker([&] { with_nan.to(at::kHalf); }) == "aten::to at [1]");

  const at::Tensor stale = torch::tensor({kInf - kInf, kInf});
  const NanFinding made = blame([&] { stale.index_put_({second}, masked[0], true); }).value();
  CHECK((made.call.op == "aten::index_put_" && !made.from_outside));

  const at::Tensor table = at::full({10, 1}, -3e38);
  table[5] = NAN;
  const at::Tensor update = at::sparse_coo_tensor(second.view({1, 1}), low.view({1, 1}), {10, 1});
  CHECK(!blame([&] { table.add_(update); }));
  const at::Tensor repeated =
      at::sparse_coo_tensor(torch::tensor({{0, 0}}), at::full({2}, 1e38), {3});
  CHECK(blame([&] { repeated * 2; }, true).value().is_inf);
}

TEST_CASE("An input that is overwritten on a device keeps its range") {
  const at::Tensor x = on_fake_device(at::arange(5000.0) - 2);
  CHECK(blame([&] { x.sqrt_(); }).value().call.inputs.at(0).summary.stats.value().min ==
        Number(-2.0));
}

}  // namespace
}  // namespace lovely::test
