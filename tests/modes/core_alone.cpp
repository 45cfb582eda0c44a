// Calls each header of lovely.hpp, with lovely::core as the only library of ours.
#include <ATen/ops/ones.h>

#include <lovely/lovely.hpp>
#include <vector>

int main() {
  const at::Tensor t = at::ones({2, 2});
  const lovely::MetaDataAssignmentGuard guard;
  const std::vector<at::Tensor> list{LOVELY_DBG(t)};
  const bool is_right =
      lovely::cast_to_device(list, "cpu", at::kDouble)[0].scalar_type() == at::kDouble &&
      lovely::collect_devices(list).size() == 1 && !lovely::device_memory(at::kCPU) &&
      to_string(lovely::DeviceMemory{}) == "allocated=0 B peak=0 B reserved=0 B" &&
      to_json(lovely::describe(t)).find("\"numel\"") != std::string::npos &&
      lovely::hash(t) == lovely::hash(t.t()) &&
      lovely::masked_mean_over_active_rows(t, t).item<float>() == 1 &&
      lovely::repr(t[0]) == "tensor([1., 1.])" &&
      lovely::prepare_for_safe_division(t).min().item<float>() > 1 &&
      lovely::split_2d(t, 1, 1).size() == 2 && lovely::summarize(t).stats.value().finite == 4 &&
      lovely::to_vector<int>(t) == std::vector<int>(4, 1);
  return is_right ? 0 : 1;
}
