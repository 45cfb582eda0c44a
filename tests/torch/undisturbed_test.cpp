// Inspecting changes nothing, and the program's modes do not change what it finds.
#include <torch/csrc/jit/frontend/tracer.h>

#include <thread>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

std::string inspect(const at::Tensor& t) {
  return to_json(summarize(t, with_depth(1))) + repr(t) + to_string(describe(t));
}

std::vector<at::Tensor> assorted() {
  const Warnings beta_features;
  at::manual_seed(9);
  const at::Tensor weight = at::randn({300, 300}).requires_grad_();
  weight.square().sum().backward();
  return {weight,
          weight.t()[3].exp(),
          at::_neg_view(at::randn({9, 9})),
          at::sparse_coo_tensor(at::zeros({2, 3}, at::kLong), at::ones({3}), {3, 3}),
          at::eye(4).to_sparse_csr(),
          at::quantize_per_tensor(at::randn({9, 9}), 0.1, 0, at::kQInt8),
          at::_nested_tensor_from_tensor_list({at::ones({2}), at::ones({3})})};
}

TEST_CASE("Inspecting changes no tensor, version, graph, generator or mode") {
  for (const at::Tensor& t : assorted()) {
    const auto state = [&] {
      auto keys = c10::impl::tls_local_dispatch_key_set();
      return std::tuple(t._version(), t.use_count(), t.grad_fn().get(), t.key_set().raw_repr(),
                        at::sequence_number::peek(), keys.included_.raw_repr(),
                        keys.excluded_.raw_repr(), at::GradMode::is_enabled(), to_vector<double>(t),
                        t.is_sparse() && t.is_coalesced(),
                        to_vector<int>(at::detail::getDefaultCPUGenerator().get_state()));
    };
    const auto before = state();
    const Summary kept = summarize(t);
    inspect(t);
    CHECK((state() == before));
  }
}

TEST_CASE("No mode changes the result, and no profiler or tracer sees it") {
  static int operators = 0;
  for (const at::Tensor& t : assorted()) {
    const std::string expected = inspect(t);
    {
      const c10::InferenceMode inference;
      const c10::impl::IncludeDispatchKeyGuard functionalize(c10::DispatchKey::Functionalize);
      CHECK(inspect(t) == expected);
    }
    const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
        [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
          ++operators;
          return nullptr;
        }));
    const auto tracing = std::make_shared<torch::jit::tracer::TracingState>();
    torch::jit::tracer::setTracingState(tracing);
    const std::string traced = inspect(t);
    torch::jit::tracer::setTracingState(nullptr);
    const int during_inspection = operators;
    at::ones({1});
    at::removeCallback(handle);
    CHECK(traced == expected);
    CHECK(tracing->graph->nodes().begin() == tracing->graph->nodes().end());
    CHECK(during_inspection == 0);
    CHECK(std::exchange(operators, 0) > 0);  // The callback does see the program's operators.
  }
}

TEST_CASE("A view whose base changed keeps its gradient, or says that it is invalid") {
  const at::Tensor leaf = at::ones({2}, at::kComplexFloat).requires_grad_();
  at::Tensor base = leaf * 1;
  const at::Tensor view = at::real(base);
  base.mul_(3);
  {
    const c10::InferenceMode inference;
    CHECK_THAT(line(view), ContainsSubstring("Backward"));
  }
  view.sum().backward();
  CHECK(to_vector<float>(leaf.grad()) == std::vector<float>{3, 3});

  base = at::ones({2}).requires_grad_() * 1;
  const at::Tensor piece = base.unbind()[0];
  base.mul_(2);
  CHECK(line(piece) == "tensor grad (non-leaf) Invalid 2.000");
  CHECK(repr(piece) == "tensor(2., grad_fn=<Invalid>)");
}

TEST_CASE("Eight threads get the same answers as one") {
  const std::vector<at::Tensor> tensors = assorted();
  const auto inspect_all = [&] {
    std::string text;
    for (const at::Tensor& t : tensors) text += inspect(t);
    return text;
  };
  std::vector<std::string> results(8);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::string& result : results) {
    threads.emplace_back([&] {
      for (int round = 0; round < 5; ++round) result += inspect_all();
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::string expected;
  for (int round = 0; round < 5; ++round) expected += inspect_all();
  for (const std::string& result : results) CHECK((result == expected));
}

}  // namespace
}  // namespace lovely::test
