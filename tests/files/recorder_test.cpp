// One C++ run against another: inference, training and the exact mode.
#include "files/folder.hpp"
#include "lovely/record.hpp"
#include "support/traced.hpp"

namespace lovely::test {
namespace {

namespace nn = torch::nn;

struct SmallNet : nn::Module {
  explicit SmallNet(std::string planted = "") : bug(std::move(planted)) {}

  at::Tensor forward(const at::Tensor& x) {
    at::Tensor h = norm(conv(x)).relu().flatten(1);
    h = bug == "refactor" ? h.matmul(fc->weight.t()) + fc->bias : fc(h);
    if (bug == "detach") h = h.detach();
    activation_line = __LINE__ + 1;
    if (bug == "bits") return head(h / (1 + (-h).exp()));
    h = bug == "gelu" ? torch::gelu(h) : torch::silu(h);
    return head(h);
  }

  std::string bug;
  int activation_line = 0;
  nn::Conv2d conv = register_module("conv", nn::Conv2d(3, 4, 3));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(4));
  nn::Linear fc = register_module("fc", nn::Linear(144, 32));
  nn::Linear head = register_module("head", nn::Linear(32, 10));
  at::Tensor unused = register_parameter("unused", at::ones({3}));
};

std::shared_ptr<SmallNet> small_net(const std::string& bug = "") {
  torch::manual_seed(0);
  return std::make_shared<SmallNet>(bug);
}

at::Tensor some_images(int64_t seed) {
  return at::arange(16 * 192.0).add(seed).square().sin().view({16, 3, 8, 8});
}

/// One attention over tokens so alike that a key more or less is far below the noise of 16 bits.
struct Attending : nn::Module {
  at::Tensor forward(const at::Tensor& x, const at::Tensor& mask, bool is_fused) {
    const at::Tensor h = in(x);
    if (is_fused) return out(at::scaled_dot_product_attention(h, h, h, mask));
    return out((h.matmul(h.transpose(1, 2)) / 4).masked_fill(~mask, -1e4).softmax(-1).matmul(h));
  }

  nn::Linear in = register_module("in", nn::Linear(16, 16));
  nn::Linear out = register_module("out", nn::Linear(16, 16));
};

TEST_CASE("A Recorder's file has the masks, which a 16-bit run must keep") {
  const Folder folder;
  const at::Tensor x = some_images(0).reshape({-1, 32, 16}).div(16).add(1);
  const at::Tensor causal = at::ones({32, 32}, at::kBool).tril();
  const at::Tensor leaky = causal.clone();
  leaky[30][31] = true;
  for (const bool is_fused : {false, true}) {
    torch::manual_seed(0);
    const auto net = std::make_shared<Attending>();
    {
      const Recorder recorder(net);
      recorder.save(folder / "run", net->forward(x, causal, is_fused));
    }
    net->to(at::kBFloat16);
    const at::Tensor given = x.to(at::kBFloat16);
    const auto check = [&](const at::Tensor& mask, const DivergenceOptions& options = {}) {
      const DivergenceTracer tracer(load(folder / "run"), net, options);
      return tracer.report(net->forward(given, mask, !is_fused));
    };
    CHECK(first_of(check(causal)) == "none");
    CHECK(check(causal).not_compared.empty());
    CHECK(first_of(check(leaky)) == "out");
    CHECK_THAT(to_string(check(leaky)),
               ContainsSubstring("lets query 30 see more keys than the recorded 31"));
    CHECK(first_of(check(leaky, {0.02})) == "none");
  }
}

TEST_CASE("A Recorder's file checks a refactor, another dtype and another device") {
  const Folder folder;
  const at::Tensor x = some_images(0);
  const at::Tensor other = some_images(1);
  {
    const auto net = small_net();
    const Recorder recorder(net);
    CHECK_THAT(error_of([&] { recorder.save(folder / "run"); }),
               StartsWith("lovely::Recorder::save: the model must have run"));
    net->forward(x);
    recorder.save(folder / "run", net->forward(other).softmax(1));
  }
  const TensorFile file = load(folder / "run");
  CHECK(names_of(file) ==
        "input.0 conv norm fc head output input.0#2 conv#2 norm#2 fc#2 head#2 output#2 "
        "returned:result operators:hashes ");
  CHECK(file.at("output").equal(small_net()->forward(x)));
  const auto check = [&](const std::string& bug, at::ScalarType dtype = at::kFloat) {
    const auto net = small_net(bug);
    net->to(dtype);
    const DivergenceTracer tracer(file, net);
    net->forward(x.to(dtype));
    const Divergence report = tracer.report(net->forward(other.to(dtype)).softmax(1));
    UNSCOPED_INFO(report);
    return first_of(report);
  };
  CHECK((check("") == "none" && check("refactor") == "none" && check("bits") == "none"));
  CHECK(check("", at::kDouble) == "none");
  CHECK(check("", at::kBFloat16) == "none");
  CHECK(check("gelu") == "head");
  const auto plain = small_net();
  const auto twice = [&] { return plain->forward(x), plain->forward(other); };
  CHECK(traced_result(file, twice).first == "returned:result");
  CHECK(!traced(file, twice));

  const std::map<std::string, at::Tensor> weights{
      {"scale.weight", on_fake_device(at::arange(8.0))}};
  const at::Tensor there = on_fake_device(x);
  const Recorder device(weights);
  (void)(there * weights.at("scale.weight")).exp();
  device.save(folder / "device");
  CHECK(load(folder / "device").at("output").equal((x * at::arange(8.0)).exp()));

  nn::Linear stranger(8, 5);
  const DivergenceTracer tracer(file, stranger);
  CHECK_THAT(first_of(tracer.report(stranger(x))),
             StartsWith("the recording seems to be of another model"));
}

TEST_CASE("The exact mode names the first operator whose bits differ") {
  const Folder folder;
  const at::Tensor x = some_images(0);
  const auto step = [&](SmallNet& net, bool has_backward) {
    const at::Tensor loss = net.forward(x).square().mean();
    if (has_backward) loss.backward();
  };
  {
    const auto net = small_net();
    const Recorder recorder(net);
    step(*net, true);
    recorder.save(folder / "run");
  }
  DivergenceOptions exact;
  exact.exact = true;
  const auto check = [&](SmallNet& net, bool has_backward = true) {
    return traced(
        load(folder / "run"), [&] { step(net, has_backward); }, exact);
  };
  CHECK(check(*small_net()));
  CHECK_THAT(hints_of(check(*small_net(), false)), ContainsSubstring("backward"));
  const auto net = small_net("bits");
  const Divergence report = check(*net);
  CHECK((report.is_operator && report.site.line == net->activation_line));
  CHECK_THAT(hints_of(report), ContainsSubstring("the recording has aten::silu next"));
  const auto nudged = small_net();
  nudged->fc->weight.data_ptr<float>()[77] += 1e-5F;
  CHECK_THAT(first_of(check(*nudged)), EndsWith("aten::addmm"));
  CHECK_THAT(error_of([&] {
               traced(
                   Named{{"y", x}}, [] {}, exact);
             }),
             ContainsSubstring("one that a Recorder wrote"));
}

TEST_CASE("A training step is judged by its gradients and its updates") {
  const Folder folder;
  const at::Tensor labels = at::arange(16) % 10;
  const std::vector<at::Tensor> batches{some_images(0), some_images(1)};
  const auto train = [&](SmallNet& net) {
    const auto has = [&](const char* bug) { return net.bug == bug; };
    if (has("momentum")) net.norm->options.momentum(0.9);
    torch::optim::AdamW adam(net.parameters(), torch::optim::AdamWOptions(has("rate") ? 5e-4 : 1e-3)
                                                   .weight_decay(has("decay") ? 0 : 1e-2)
                                                   .eps(has("epsilon") ? 1e-6 : 1e-8));
    for (const at::Tensor& x : batches) {
      if (!has("zero_grad")) adam.zero_grad();
      const at::Tensor loss = torch::cross_entropy_loss(net.forward(x), labels);
      (has("scale") ? loss * 16 : loss).backward();
      if (!has("step")) adam.step();
      if (has("unused")) net.unused.data().mul_(0.5);
    }
  };
  {
    const auto net = small_net();
    const Recorder recorder(net);
    train(*net);
    recorder.save(folder / "run");
  }
  const TensorFile file = load(folder / "run");
  for (const auto& [bug, first] : std::map<std::string, std::string>{
           {"", "none"}, {"momentum", "update:norm.running_mean"}, {"unused", "update:unused"}}) {
    const auto net = small_net(bug);
    const DivergenceTracer tracer(file, net, {{}, {}, false, false, {}, bug.empty()});
    train(*net);
    CHECK(first_of(tracer.report()) == first);
  }
  for (const auto& [bug, start] :
       std::map<std::string, std::string>{{"", "none"},
                                          {"detach", "grad:fc."},
                                          {"scale", "grad:head."},
                                          {"rate", "update:conv.weight"},
                                          {"decay", "update:conv.weight"},
                                          {"epsilon", "update:conv.weight"},
                                          {"step", "update:conv.weight"},
                                          {"zero_grad", "update:conv.weight#2"}}) {
    for (const bool has_model : {true, false}) {
      const auto net = small_net(bug);
      std::optional<DivergenceTracer> tracer;
      has_model ? tracer.emplace(file, net) : tracer.emplace(file);
      train(*net);
      const Divergence report = tracer->report();
      CAPTURE(net->bug, has_model, report);
      CHECK_THAT(first_of(report), StartsWith(start));
      if (bug == "scale") CHECK_THAT(hints_of(report), ContainsSubstring("times 16"));
      if (bug == "rate") CHECK_THAT(hints_of(report), ContainsSubstring("times 0.5"));
    }
  }
}

TEST_CASE("A reference whose file changes under the tracer gives no verdict") {
  const Folder folder;
  const at::Tensor x = at::randn({4, 9});
  lovely::save(Named{{"output", x.exp()}, {"output#2", x.exp()}}, folder / "run");
  const DivergenceTracer tracer(load(folder / "run"));
  fs::resize_file(folder / "run", 100);
  (void)x.exp();
  (void)x.exp();
  CHECK(!tracer.report());
}

}  // namespace
}  // namespace lovely::test
