// The tensor helpers, together on a padded batch.
#include <torch/torch.h>

#include <iostream>
#include <lovely/lovely.hpp>

struct Batch {
  torch::Tensor features;  // (batch, sequence, 4)
  torch::Tensor mask;      // (batch, sequence)
};

template <>
struct lovely::Members<Batch> {
  static constexpr std::tuple list{std::pair{"features", &Batch::features},
                                   std::pair{"mask", &Batch::mask}};
};

int main() {
  torch::manual_seed(0);
  const auto mask = torch::arange(6) < torch::tensor({{6}, {3}, {0}, {1}});
  const Batch loaded{torch::randn({4, 6, 4}, torch::kDouble) * mask.unsqueeze(2), mask};
  const Batch batch = lovely::cast_to_device(loaded, "cpu", torch::kFloat);
  std::cout << "devices: " << lovely::collect_devices(batch).size()
            << ", dtype: " << *lovely::collect_floating_point_dtypes(batch).begin()
            << ", hash: " << lovely::hash(batch.features) << '\n';

  // A parameter that took no memory until its checkpoint arrived.
  const auto weight = torch::empty({4}, torch::kMeta).requires_grad_();
  {
    const lovely::MetaDataAssignmentGuard guard;
    weight.set_data(torch::randn({4}));
  }

  // Padding has a norm of zero, which would make every gradient NaN.
  const auto norms = lovely::prepare_for_safe_division(batch.features.norm(2, -1, true));
  const auto directions = batch.features / norms;
  const auto loss =
      lovely::masked_mean_over_active_rows(directions.matmul(weight).square(), batch.mask);
  loss.backward();
  std::cout << "loss:   " << lovely::summarize(loss) << "\nweight: " << lovely::summarize(weight)
            << '\n';

  std::vector<torch::Tensor> rows;
  for (auto& row : lovely::split_2d(directions, 3, 4)) {
    for (auto& chunk : row) chunk = chunk.matmul(weight).square();
    rows.push_back(torch::cat(row, 1));
  }
  const auto again = lovely::masked_mean_over_active_rows(torch::cat(rows), batch.mask);
  std::cout << "same loss in chunks: " << (again.allclose(loss) ? "yes" : "no") << '\n';
}
