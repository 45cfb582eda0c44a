// The tracers, an Audit and a Watch around real training on a GPU, with cuDNN and fused attention.
#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include "gpu/check.hpp"
#include "lovely/audit.hpp"
#include "lovely/layers.hpp"
#include "lovely/memory.hpp"
#include "lovely/trace.hpp"
#include "lovely/watch.hpp"

namespace lovely::gpu {
namespace {

/// LibTorch's own switch does this, under a name that differs between versions.
void set_cuda_autocast(bool is_on) {
  c10::impl::tls_set_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA, !is_on);
}

namespace nn = torch::nn;

/// Leaves NaN in the allocator's cache, where a kernel that skips part of its output will show it.
void poison_free_memory() {
  std::vector<at::Tensor> blocks;
  for (int64_t size = 128; size <= 1 << 26; size *= 2) {
    for (int i = 0; i < (size < 1 << 18 ? 256 : 4); ++i)
      blocks.push_back(torch::full({size}, -1, at::device(kGpu).dtype(at::kInt)));
  }
}

at::Tensor random(at::IntArrayRef shape, at::ScalarType dtype = at::kFloat) {
  return torch::randn(shape, at::device(kGpu).dtype(dtype));
}

template <class Model, class Loss>
void expect_quiet(const std::string& what, Model model, Loss loss) {
  model->to(kGpu);
  torch::optim::AdamW optimizer(model->parameters());
  for (const bool is_mixed : {false, true}) {
    for (int step = 0; step < 2; ++step) {
      poison_free_memory();
      const NanTracer tracer(model);
      optimizer.zero_grad();
      set_cuda_autocast(is_mixed);
      const at::Tensor value = loss(model);
      set_cuda_autocast(false);
      at::autocast::clear_cache();
      value.backward();
      nn::utils::clip_grad_norm_(model->parameters(), 1);
      optimizer.step();
      if (const auto finding = tracer.first()) expect(false, what + ": " + to_string(*finding));
      expect(tracer.unread_outputs() == 0, what + ": every output is read");
    }
  }
}

GPU_CHECK(healthy) {
  torch::manual_seed(4);
  expect_quiet("convolutions",
               nn::Sequential(nn::Conv2d(3, 32, 3), nn::BatchNorm2d(32), nn::ReLU(),
                              nn::MaxPool2d(2), nn::Dropout(), nn::Conv2d(32, 10, 3),
                              nn::GroupNorm(2, 10), nn::AdaptiveAvgPool2d(1), nn::Flatten()),
               [](auto& net) {
                 return nn::functional::cross_entropy(
                     net->forward(random({16, 3, 33, 33})),
                     torch::randint(10, {16}, at::device(kGpu).dtype(at::kLong)));
               });
  expect_quiet("LSTM", nn::LSTM(nn::LSTMOptions(40, 72).num_layers(2).dropout(0.1)), [](auto& net) {
    return std::get<0>(net->forward(random({21, 9, 40}))).mean();
  });
  expect_quiet("GRU", nn::GRU(nn::GRUOptions(40, 72).bidirectional(true)), [](auto& net) {
    return std::get<0>(net->forward(random({21, 9, 40}))).mean();
  });
  expect_quiet("LSTM cell", nn::LSTMCell(40, 72), [](auto& net) {
    return std::get<0>(net->forward(random({9, 40}))).mean();
  });
  expect_quiet("encoder", nn::TransformerEncoderLayer(64, 4), [](auto& net) {
    const at::Tensor mask = torch::full({37, 37}, -INFINITY, kGpu).triu(1);
    return net->forward(random({37, 5, 64}), mask).square().mean();
  });
  for (const int64_t tokens : {37, 203}) {
    for (const bool has_mask : {false, true}) {
      expect_quiet(c10::str("fused attention on ", tokens, has_mask ? " with a mask" : ""),
                   nn::Linear(64, 64), [&](auto& net) {
                     const at::Tensor x = net->forward(random({3, 4, tokens, 64}));
                     c10::optional<at::Tensor> mask;
                     if (has_mask) mask = random({tokens, tokens}) > -1;
                     return at::scaled_dot_product_attention(x, x, x, mask, 0.1, !has_mask).mean();
                   });
    }
  }
  for (const at::ScalarType dtype : {at::kInt, at::kLong}) {
    // With int32 targets on the host, this is cuDNN's CTC loss.
    expect_quiet(c10::str("CTC with ", dtype), nn::Embedding(50, 20), [&](auto& net) {
      const at::Tensor tokens = torch::randint(50, {30, 4}, at::device(kGpu).dtype(at::kLong));
      const at::Tensor targets = torch::randint(1, 20, {22}, dtype);
      return at::ctc_loss(net->forward(tokens).log_softmax(2),
                          dtype == at::kInt ? targets : targets.to(kGpu), {30, 30, 30, 30},
                          {3, 9, 4, 6});
    });
  }
}

template <class Run>
void expect_blame(Run run, const std::string& op, const std::string& node = "") {
  const NanTracer tracer;
  run();
  const auto finding = tracer.first();
  expect(finding && finding->call.op == op && finding->call.backward_node == node &&
             !finding->from_outside,
         op + " is blamed: " + (finding ? to_string(*finding) : "no finding"));
}

GPU_CHECK(nans) {
  torch::manual_seed(5);
  for (const int64_t count : {100, 3000000}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble}) {
      const at::Tensor x = random({count}, dtype).relu().requires_grad_();
      expect_blame([&] { (x - 1).log(); }, "aten::log");
      expect_blame([&] { (x * x.log()).sum(); }, "aten::mul");
      expect_blame([&] { x.detach().neg().sqrt_(); }, "aten::sqrt_");
      // The backward pass of a GPU runs on a thread of autograd's own.
      expect_blame([&] { (x.sqrt() * 0).sum().backward(); }, "aten::div", "SqrtBackward0");
    }
  }
  const at::Tensor large = random({300, 300}, at::kHalf) * 300;
  expect_blame([&] { large.mm(large).softmax(1); }, "aten::softmax");
}

std::string events_of_run(c10::Device device) {
  torch::manual_seed(6);
  nn::Sequential net(nn::Linear(64, 256), nn::ReLU(), nn::Linear(256, 4));
  const at::Tensor x = torch::randn({128, 64}).to(device);
  const at::Tensor y = torch::randn({128, 4}).to(device);
  net->to(device);
  torch::optim::SGD optimizer(net->parameters(), 0.01);
  Watch watch({.update_ratio = true, .low_precision = at::kHalf});
  for (int step = 0; step < 60; ++step) {
    if (step == 40) optimizer.param_groups()[0].options().set_lr(20);
    optimizer.zero_grad();
    const at::Tensor loss = torch::mse_loss(net->forward(x), y);
    loss.backward();
    watch.add(step, net);
    watch.add(step, "hidden", net->at<nn::LinearImpl>(0).forward(x).relu());
    watch.add(step, "loss", loss);
    optimizer.step();
  }
  std::string text;
  for (const WatchEvent& event : watch.events())
    text += fmt::format("{} {} {}\n", event.step, event.name, static_cast<int>(event.kind));
  return text;
}

/// Autograd runs a GPU's backward pass on a thread of its own.
GPU_CHECK(record) {
  namespace nn = torch::nn;
  nn::Sequential net(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Flatten(),
                     nn::Linear(144, 2));
  net->to(kGpu);
  torch::optim::Adam optimizer(net->parameters());
  const at::Tensor x = torch::randn({8, 1, 8, 8}).to(kGpu);
  for (const bool clears : {true, false}) {
    const Audit audit(net, optimizer);
    const LayerTracer layers(net);
    for (int step = 0; step < 3; ++step) {
      if (clears) optimizer.zero_grad();
      net->forward(x).square().mean().backward();
      optimizer.step();
    }
    const AuditReport report = audit.report();
    expect(report.findings.size() == (clears ? 0U : 1U) && report.unchecked.empty(),
           "the audit: " + to_string(report));
    const LayerReport rows = layers.report();
    expect(rows.rows.at(0).name == "0" && rows.rows[0].grad, "the layers: " + to_string(rows));
  }
}

GPU_CHECK(memory) {
  nn::Linear net(64, 64);
  net->to(kGpu);
  const at::Tensor x = torch::ones({32, 64}, kGpu);
  MemoryTracer tracer(net);
  std::vector<at::Tensor> kept;
  for (int step = 0; step < 10; ++step) {
    kept.push_back(net(x).relu());
    kept.back().sum().backward();
    tracer.mark();
  }
  const MemoryReport report = tracer.report();
  expect(report.growth == 32 * 64 * 4 && report.rows.at(0).device == x.device().str() &&
             report.devices.at(0).live.gradients == 65 * 64 * 4,
         "the memory: " + to_string(report));
}

GPU_CHECK(watch) {
  const std::string right = events_of_run(at::kCPU);
  expect(!right.empty(), "the run explodes");
  expect_same(events_of_run(kGpu), right, "the events");
}

}  // namespace
}  // namespace lovely::gpu
