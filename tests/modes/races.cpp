// Built header-only under ThreadSanitizer, which fails the run if it sees a race.
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>

#include <lovely/lovely.hpp>
#include <thread>
#include <vector>

int main() {
  at::set_num_threads(1);  // The sanitizer cannot see into LibTorch's own pool.
  const at::Tensor weight = at::arange(200000, at::kFloat).requires_grad_();
  weight.mutable_grad() = weight.detach().neg();
  const std::vector<at::Tensor> tensors{weight, weight.view({400, 500}).t(), at::eye(9, at::kByte),
                                        at::eye(9).to_sparse()};
  const auto inspect = [&] {
    std::string text;
    for (const at::Tensor& t : tensors) {
      text += to_json(lovely::summarize(t)) + to_string(lovely::summarize(t)) + lovely::repr(t) +
              to_string(lovely::describe(t));
    }
    return text;
  };

  // The threads make the first calls, so that lazy initialisation is covered too.
  std::vector<std::string> results(8);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::string& result : results) {
    threads.emplace_back([&] {
      for (int round = 0; round < 3; ++round) {
        lovely::set_default_options({});
        const lovely::OptionsGuard guard(lovely::default_options());
        result = inspect();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return results == std::vector<std::string>(results.size(), inspect()) ? 0 : 1;
}
