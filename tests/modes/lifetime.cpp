// lovely in forked children, and in the destructor of a static. A hang ends in SIGALRM.
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <lovely/lovely.hpp>
#include <lovely/table.hpp>
#include <thread>

namespace {

struct PrintsAtExit {
  ~PrintsAtExit() {
    const std::string text =
        to_string(lovely::table(std::vector{weight})) + to_string(lovely::describe(weight));
    if (text.find("total: 3 elements") == std::string::npos ||
        text.find("storage bytes") == std::string::npos)
      _exit(1);
  }
  torch::Tensor weight;
} prints_at_exit;

bool summarizes_in_a_child(const torch::Tensor& ones) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    lovely::set_default_options({});
    _exit(lovely::summarize(ones).stats.value().finite == ones.numel() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main() {
  prints_at_exit.weight = torch::ones({3}).requires_grad_();
  prints_at_exit.weight.sum().backward();

  const torch::Tensor small = torch::ones({4});
  const torch::Tensor large = torch::ones({1 << 18});
  (void)lovely::summarize(large);  // This starts the pool, whose threads no child has.
  std::atomic<bool> done{false};
  std::thread other([&] {
    while (!done) (void)lovely::summarize(small);
  });
  int forks = 0;
  while (forks < 600 && summarizes_in_a_child(forks % 100 == 0 ? large : small)) ++forks;
  done = true;
  other.join();
  std::cout << forks << " children finished\n";
  return forks == 600 ? 0 : 1;
}
