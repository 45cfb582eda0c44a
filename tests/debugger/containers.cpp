// Writes lovely's own table of each of its modules and containers to a folder, and stops where a
// debugger can compare.
#include <torch/torch.h>

#include <filesystem>
#include <fstream>
#include <lovely/save.hpp>
#include <lovely/table.hpp>
#include <map>
#include <unordered_map>

#include "support/tensor_samples.hpp"

namespace debuggee {

namespace nn = torch::nn;

struct Tagged {
  virtual ~Tagged() = default;
  int64_t tag = 7;
};

/// Its Module is a virtual base, and not its first one.
struct NetImpl : Tagged, virtual nn::Module {
  NetImpl() {
    register_module("body", body);
    register_module("head", head);
    register_buffer("steps", torch::zeros({}, torch::kLong));
  }

  nn::Sequential body{nn::Linear(4, 64), nn::BatchNorm1d(64), nn::ReLU()};
  nn::Linear head{nn::LinearOptions(64, 2).bias(false)};
};
TORCH_MODULE(Net);

struct Trainer {
  NetImpl first_member;
};

/// Views and dtypes that a file from memory must get right.
std::map<std::string, at::Tensor> awkward_tensors() {
  const at::Tensor z = torch::randn({2, 3}, torch::kComplexFloat);
  std::map<std::string, at::Tensor> all{
      {"conjugate", z.conj()},
      {"empty", torch::empty({0, 3})},
      {"expanded", torch::arange(3).expand({2, 3})},
      {"large", torch::randn({1500, 1000}).t()},
      {"negative", at::_neg_view(torch::randn({5}).to(torch::kBFloat16))},
      {"negative complex", at::_neg_view(z)},
      {"negative conjugate", at::_neg_view(z.conj())},
      {"negative integer", at::_neg_view(torch::arange(-128, 5, torch::kChar))},
      {"scalar", torch::tensor(2.5)},
      {"undefined", at::Tensor()},
      {"zeros", at::_efficientzerotensor({3})},
  };
  for (const at::ScalarType dtype : lovely::test::real_dtypes())
    all[c10::toString(dtype)] = torch::rand({3, 4}).mul(9).to(dtype).t();
  return all;
}

extern "C" __attribute__((noinline)) void among_containers() { asm volatile(""); }

void show_containers(const std::filesystem::path& folder) {
  torch::manual_seed(0);
  Net model;
  model->head(model->body->forward(torch::randn({8, 4}))).sum().backward();
  model->body[1]->eval();
  const Net other;
  const nn::Linear head = model->head;
  const nn::Linear unset = nullptr;
  const std::shared_ptr<nn::Module> shared = model.ptr();
  const NetImpl* self = model.get();
  const nn::LinearImpl& linear = *head;
  const Trainer trainer;
  const torch::OrderedDict<std::string, at::Tensor> params = model->named_parameters();
  const std::vector<at::Tensor> list = model->parameters();
  const std::vector<at::Tensor> no_tensors;
  const at::Tensor x = torch::arange(3.0);
  const at::Tensor y = x + torch::tensor({0.0, 0.0, 0.5});
  const at::Tensor sparse = torch::eye(2).to_sparse();
  const torch::OrderedDict<std::string, at::Tensor> small{{"x", x},
                                                          {"a \"b\"\n\xff重", at::Tensor()}};
  const std::map<std::string, at::Tensor> activations{{"relu", x}, {"log of x", x.log()}};
  const std::unordered_map<std::string, at::Tensor> hashed{{"x", x}};
  const std::map<int, std::vector<at::Tensor>> by_step{{-1, {x}}, {10, {x, y}}, {200, {}}};
  const std::vector<std::pair<Trainer*, nn::Linear>> pairs{{nullptr, head}};
  const std::vector<Tagged> opaque(1);
  const std::vector<int> numbers{1};
  const torch::OrderedDict<std::string, at::Tensor> swapped{{"1", x}, {"0", y}};
  const auto& item = *swapped.begin();
  const std::string present = "relu";
  const std::string absent = "absent";
  const size_t end = list.size();
  const std::map<std::string, at::Tensor> awkward = awkward_tensors();
  const std::vector<uint64_t> garbage(32, 0x1234567);
  const auto* invalid_map =
      reinterpret_cast<const std::map<std::string, at::Tensor>*>(garbage.data());
  const auto* invalid_module = reinterpret_cast<const nn::Module*>(garbage.data());

  const auto write_table = [&](const char* name, const auto& value) {
    std::ofstream(folder / name) << lovely::table(value) << '\n';
  };
  write_table("model", model);
  write_table("head", head);
  write_table("params", params);
  write_table("list", list);
  write_table("activations", activations);
  write_table("hashed", hashed);
  write_table("by_step", by_step);
  lovely::save(awkward, folder / "awkward.safetensors");
  lovely::save(model, folder / "model.safetensors");
  lovely::save(x, folder / "x.npy");
  among_containers();
  asm volatile(""
               :
               : "r"(self), "r"(&item), "r"(&end), "r"(&linear), "r"(invalid_map),
                 "r"(invalid_module)
               : "memory");
}

}  // namespace debuggee

int main(int count, char** arguments) {
  if (count != 2) return 2;
  debuggee::show_containers(arguments[1]);
  return 0;
}
