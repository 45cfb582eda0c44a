// lovely after using-directives, as many LibTorch programs have them.
#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>

using namespace std;
using namespace torch;

#include <lovely/catch2.hpp>
#include <lovely/check.hpp>
#include <lovely/divergence.hpp>
#include <lovely/fmt.hpp>
#include <lovely/graph.hpp>
#include <lovely/image.hpp>
#include <lovely/lovely.hpp>
#include <lovely/plot.hpp>
#include <lovely/shards.hpp>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>
#include <lovely/watch.hpp>

TEST_CASE("It works beside using namespace std and torch") {
  const vector<Tensor> batch{torch::ones({2, 2}), torch::zeros({3})};
  const lovely::OptionsGuard guard({});
  CHECK(to_string(lovely::summarize(batch[1])) == "tensor[3] all_zeros [0., 0., 0.]");
  CHECK(lovely::to_vector<int>(lovely::cast_to_device(batch, kCPU)[1]) == vector<int>(3));
  CHECK(to_string(lovely::collect_devices(batch).size()) == "1");
}
