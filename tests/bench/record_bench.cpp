// What the record of a run adds to an operator, and that its memory stays level.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/detail/calls/hook.hpp>
#include <lovely/layers.hpp>
#include <lovely/trace.hpp>
#include <thread>

#include "bench/measure.hpp"

namespace lovely::bench {
namespace {

struct IdleListener : detail::Listener {
  std::unique_ptr<detail::OperatorEvent> operator_starts(
      const detail::RunningCall& /*running*/) override {
    return nullptr;
  }
};

template <bool kTakesStack>
std::unique_ptr<at::ObserverContext> on_operator(const at::RecordFunction& record) {
  if (kTakesStack) detail::run_thread().stacks.capture(record.name());
  return nullptr;
}

void operator_table() {
  constexpr int kCalls = 20'000;
  const at::Tensor x = at::ones({4});
  const Job plain = [&] {
    for (int i = 0; i < kCalls; ++i) x.neg();
  };
  const auto under = [&](at::RecordFunctionCallback::StartCallback callback) -> Job {
    return [&, callback] {
      const auto handle = at::addGlobalCallback(
          at::RecordFunctionCallback(callback).needsInputs(true).needsOutputs(true));
      plain();
      at::removeCallback(handle);
    };
  };
  const Job recorded = [&] {
    const auto listener = std::make_shared<IdleListener>();
    detail::start_listening("bench", listener);
    plain();
    detail::stop_listening(listener.get());
  };
  const auto microseconds = [&](const Job& job, const Job& unit) {
    std::vector<double> differences(21);
    for (double& difference : differences)
      difference = (seconds(job) - seconds(unit)) * 1e6 / kCalls;
    return median(differences);
  };
  const Job bare = under(on_operator<false>);
  fmt::print("\n| Added to `neg` of four floats | µs | Over a plain call |\n|---|--:|--:|\n");
  const auto row = [&](const char* name, const Job& job, const Job& unit) {
    const double added = microseconds(job, unit);
    fmt::print("| {} | {:.2f} | {:.2f}× |\n", name, added, added / microseconds(plain, [] {}));
  };
  row("LibTorch's callback", bare, plain);
  row("The stack, for its site", under(on_operator<true>), bare);
  row("The whole record, with the stack", recorded, bare);
}

void memory_lines() {
  namespace nn = torch::nn;
  nn::Sequential net(nn::Linear(8, 8), nn::ReLU(), nn::Linear(8, 1));
  torch::optim::SGD sgd(net->parameters(), 1e-3);
  const auto steps = [&](int count, bool trains) {
    const c10::AutoGradMode mode(trains);
    for (int step = 0; step < count; ++step) {
      const at::Tensor loss = net->forward(at::randn({4, 8})).square().mean();
      if (!trains) continue;
      sgd.zero_grad();
      loss.backward();
      sgd.step();
    }
  };
  for (const bool trains : {true, false}) {
    const NanTracer nans(net);
    const LayerTracer layers(net);
    steps(2'000, trains);
    fmt::print("\n20,000 more steps of {} under both tracers: {:.2f} extra MiB",
               trains ? "training" : "inference", extra_mib([&] { steps(20'000, trains); }));
  }
  const NanTracer tracer;
  const at::Tensor weight = at::ones({2}).requires_grad_();
  const auto threads = [&] {
    for (int i = 0; i < 5'000; ++i) {
      std::thread([&] {
        for (int call = 0; call < 100; ++call) weight.exp();
      }).join();
    }
  };
  const double first = extra_mib(threads);
  fmt::print("\n5,000 threads that each make 100 nodes: {:.1f} extra MiB, and 5,000 more: {:.1f}\n",
             first, extra_mib(threads));
}

}  // namespace
}  // namespace lovely::bench

int main() {
  at::set_num_threads(1);
  lovely::bench::operator_table();
  lovely::bench::memory_lines();
}
