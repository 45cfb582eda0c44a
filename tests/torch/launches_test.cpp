// What a device is asked to do: operators, bytes and waits, counted on the stand-in.
#include <torch/version.h>

#include "lovely/compare.hpp"
#include "lovely/detail/reduce/aten/one_round.hpp"
#include "lovely/layers.hpp"
#include "lovely/plot.hpp"
#include "lovely/shards.hpp"
#include "lovely/table.hpp"
#include "lovely/trace.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TEST_CASE("The ATen reducer needs few operators, and moves few bytes") {
  at::manual_seed(0);
  const at::Tensor x = at::randn({1 << 24});
  const at::Tensor broken = x.clone();
  broken.slice(0, 0, {}, 1000).fill_(kNan);
  broken.slice(0, 1, {}, 1000).fill_(-kInf);
  const auto check = [](const char* name, const at::Tensor& t, int64_t operators, int64_t waits) {
    const Stats expected = summarize(t).stats.value();
    const at::Tensor there = on_fake_device(t);
    const Stats stats = summarize(there).stats.value();
    const FakeDevice& device = fake_device();
    const double traffic =
        static_cast<double>(device.bytes_moved) / static_cast<double>(t.nbytes());
    UNSCOPED_INFO(name << ": " << device.operators << " operators, " << traffic
                       << " times the bytes");
    CHECK(device.operators <= operators);
    CHECK(device.host_reads == waits);
    CHECK(device.peak - device.allocated <= 32 << 20);
    CHECK((stats.histogram == expected.histogram && stats.zeros == expected.zeros &&
           stats.nan == expected.nan));
    CHECK(std::abs(*stats.stddev() / *expected.stddev() - 1) < 1e-5);
    return traffic;
  };
  CHECK(check("float32", x, 60, 2) < 12);
  CHECK(check("float32, transposed", x.view({4096, 4096}).t(), 60, 2) < 12);
  CHECK(check("float32, far from zero", x + 1000, 60, 2) < 12);
  check("bfloat16", x.to(at::kBFloat16), 70, 2);
  check("float16", x.to(at::kHalf), 70, 2);
  check("float32 with NaN and Inf", broken, 150, 3);
  check("int64", (x * 1000).to(at::kLong), 150, 2);
  check("int64, wide", (x * 1e18).to(at::kLong), 150, 2);

  const at::Tensor negated = at::_neg_view(on_fake_device(x));
  CHECK(summarize(negated).stats->min == Number(-x.max().item<double>()));
  CHECK(fake_device().operators < 200);
  fake_device().reset();
  (void)summarize(negated._neg_view(), options_with(&Options::show_histogram, false));
  CHECK(fake_device().host_reads == 1);
}

TEST_CASE("A table of 300 parameters with gradients waits three times") {
  at::manual_seed(1);
  std::vector<at::Tensor> here;
  std::vector<at::Tensor> there;
  for (int64_t i = 0; i < 300; ++i) {
    const auto dtype = std::array{at::kFloat, at::kHalf, at::kDouble}[static_cast<size_t>(i) % 3];
    const auto make = [&] {
      return at::randn({std::array<int64_t, 4>{1, 3, 30, 2500}[static_cast<size_t>(i) % 4], 3})
          .to(dtype)
          .t();
    };
    const at::Tensor grad = i % 7 == 0 ? make().log() : make();
    here.push_back(make().requires_grad_());
    here.back().mutable_grad() = grad;
    there.push_back(on_fake_device(here.back().detach()).requires_grad_());
    there.back().mutable_grad() = on_fake_device(grad);
  }
  here.insert(here.end(), {at::arange(5), at::arange(9000), at::arange(7.0).expand({9000, 7}),
                           at::randn({3}, at::kComplexFloat)});
  for (size_t i = 300; i < here.size(); ++i) there.push_back(on_fake_device(here[i]));
  here.back() = here.back().conj();
  there.back() = there.back().conj();

  TableOptions all;
  all.max_rows = 1000;
  const Table result = table(there, all);
  CHECK(fake_device().host_reads == 3);
  for (size_t i = 0; i < here.size(); ++i) {
    CAPTURE(i);
    CHECK(to_json(result.rows.at(i).summary) == to_json(summarize(there[i])));
    if (here[i].is_complex()) continue;
    CHECK(differences(result.rows[i].summary, here[i], kLoose) == kNone);
    if (i < 300) CHECK(differences(*result.rows[i].summary.grad, here[i].grad(), kLoose) == kNone);
  }

  fake_device().sticky_error = "the device is lost";
  const Table lost = table(std::vector{there[0], there[3], here[0]});
  fake_device().sticky_error.clear();
  CHECK((lost.rows[0].summary.reason == "the device is lost" &&
         lost.rows[1].summary.reason == "the device is lost"));
  CHECK(lost.rows[2].summary.stats);
}

TEST_CASE("A plot on a device takes two passes for any number of bins") {
  at::manual_seed(2);
  const at::Tensor x = at::randn({100000});
  const at::Tensor there = on_fake_device(x);
  (void)summarize(there);
  const int64_t for_the_line = fake_device().operators;
  fake_device().reset();
  CHECK(plot(there, {500}).counts == plot(x, {500}).counts);
  CHECK((fake_device().host_reads == 2 && fake_device().operators == for_the_line));
}

TEST_CASE("The tracer asks a healthy output on a device one question") {
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kComplexFloat}) {
    const at::Tensor x = on_fake_device(at::full({2000, 3000}, 2, dtype).t());
    x.neg();
    const int64_t own = std::exchange(fake_device().operators, 0);
    const NanTracer tracer;
    x.neg();
    CHECK(fake_device().operators - own <= 3);
    CHECK(!tracer.first());
  }
  const at::Tensor huge = on_fake_device(at::full({5000}, 3e38));
  const NanTracer tracer({true});
  huge.neg();  // Its sum overflows, but none of its values does.
  CHECK(!tracer.first());
  huge.neg().sqrt();
  CHECK(tracer.first().value().call.outputs.at(0).summary.stats.value().nan == 5000);
}

TEST_CASE("What a device has no operator for is streamed to the host") {
  at::manual_seed(3);
  const at::Tensor x = at::randn({300, 300}).log();
  const at::Tensor there = on_fake_device(x);
  const at::Tensor other = on_fake_device(x + 1);
  for (const char* name : {"var_mean", "masked_fill", "bucketize", "scatter_add"}) {
    CAPTURE(name);
    fake_device().missing_operator = name;
    const Summary summary = summarize(there);
    const Table listed = table(std::vector{there, other});
    const std::vector<int64_t> counts = plot(there, {30}).counts;
    const Comparison comparison = compare(there, other);
    fake_device().missing_operator.clear();
    CHECK(differences(summary, x, kLoose) == kNone);
    CHECK((summary.reducer == "cpu" && summary.reducer_reason.find(name) != std::string::npos));
    CHECK(to_json(listed.rows.at(0).summary) == to_json(summary));
    CHECK(counts == plot(x, {30}).counts);
    CHECK(comparison.mismatches == compare(x, x + 1).mismatches);
  }
}

TEST_CASE("A device that allocates float64 but cannot compute in it keeps its work") {
  const at::Tensor x = at::arange(50000);
  const at::Tensor there = on_fake_device(x);
  const at::Tensor floats = on_fake_device(x.to(at::kFloat));
  fake_device().has_float64 = false;
  fake_device().allocates_any_dtype = true;
  const Summary summary = summarize(there);
  const Comparison comparison = compare(floats, floats);
  fake_device().has_float64 = true;
  fake_device().allocates_any_dtype = false;
  CHECK((summary.reducer == "aten" && differences(summary, x, kLoose) == kNone));
  CHECK((comparison && fake_device().bytes_read < 2000));
}

TEST_CASE("compare of 2^26 floats takes at most 200 operators") {
  const at::Tensor there = on_fake_device(at::arange(1 << 26, at::kFloat));
  const at::Tensor other = there.clone();
  other[5].add_(1);
  fake_device().reset();
  const Comparison result = compare(there, other);
  UNSCOPED_INFO(fake_device().operators << " operators, " << fake_device().host_reads << " waits");
  CHECK(fake_device().operators <= 200);
  CHECK(fake_device().host_reads <= 4);
  CHECK((result.mismatches == 1 && result.worst_absolute.value().index == std::vector<int64_t>{5}));
  CHECK(result.actual.stats.value().max == Number(static_cast<double>(1 << 26)));
}

TEST_CASE("Two models on a device share their waits") {
  at::manual_seed(4);
  std::array<std::vector<at::Tensor>, 2> here;
  std::array<std::vector<at::Tensor>, 2> there;
  for (int64_t i = 0; i < 60; ++i) {
    const int64_t side = std::array<int64_t, 3>{2, 30, 90}[static_cast<size_t>(i) % 3];
    const at::Tensor x = at::randn({side, side});
    here[0].push_back(x);
    here[1].push_back(std::array{x, x + at::randn_like(x), x.t().contiguous(),
                                 x.log()}[static_cast<size_t>(i) % 4]);
    for (size_t model = 0; model < 2; ++model)
      there[model].push_back(on_fake_device(here[model].back()));
  }
  CHECK(compare(there[0], there[0]));
  CHECK(fake_device().host_reads == 1);
  fake_device().reset();
  const ContainerComparison result = compare(there[0], there[1]);
  CHECK(fake_device().host_reads <= 8);
  const ContainerComparison expected = compare(here[0], here[1]);
  REQUIRE(result.differing.size() == expected.differing.size());
  for (size_t i = 0; i < expected.differing.size(); ++i) {
    const Comparison& ours = result.differing[i];
    const Comparison& theirs = expected.differing[i];
    CAPTURE(theirs.name);
    CHECK((ours.name == theirs.name && ours.hint == theirs.hint &&
           ours.mismatches == theirs.mismatches));
    REQUIRE(ours.worst_relative.has_value() == theirs.worst_relative.has_value());
    if (!theirs.worst_relative) continue;
    CHECK((ours.worst_relative->index == theirs.worst_relative->index &&
           ours.worst_relative->actual.real == theirs.worst_relative->actual.real &&
           ours.worst_absolute->expected.real == theirs.worst_absolute->expected.real));
  }
}

TEST_CASE("The layer tracer waits once for a pass, and its rows are right") {
  at::manual_seed(5);
  const at::Tensor x = at::randn({100, 90});
  const std::vector<at::Tensor> inputs{x,
                                       x.log(),
                                       x.relu().reciprocal(),
                                       x + 1e4,
                                       x * 1e37,
                                       x * 1e-42,
                                       x * kNan,
                                       x * 0,
                                       x.to(at::kHalf),
                                       x.to(at::kDouble) * 1e300,
                                       x > 0,
                                       (x * 1e18).to(at::kLong),
                                       x.to(at::kInt) - 1000000,
                                       x[0],
                                       x[0].narrow(0, 0, 3),
                                       at::randn({2500, 2000}).t()};
  std::vector<at::Tensor> there;
  there.reserve(inputs.size());
  for (const at::Tensor& input : inputs) there.push_back(on_fake_device(input));
  LayerOptions options;
  options.every_operator = true;
  const LayerTracer tracer(options);
  for (const at::Tensor& t : there) t.clone().zero_();
  CHECK(fake_device().host_reads == 0);
  CHECK(fake_device().peak - fake_device().allocated <= (32 + 20) << 20);
  const LayerReport report = tracer.report();
  CHECK(fake_device().host_reads == 1);
  REQUIRE(report.rows.size() == 2 * inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    CAPTURE(i);
    Summary summary = report.rows[2 * i].output;
    summary.stats.value().histogram = summarize(inputs[i]).stats.value().histogram;
    CHECK(differences(summary, inputs[i], kLoose) == kNone);
  }
}

TEST_CASE("Without waiting, a device counts the same histogram, also of values on the edges") {
  at::manual_seed(6);
  for (const at::Tensor& x :
       {at::randn({3000000}).log(), at::arange(10001.0F), at::randn({9000}).relu().reciprocal(),
        at::randint(-3, 8, {9000}).to(at::kBFloat16) / 10}) {
    const detail::OneRoundReduction reduction(on_fake_device(x), /*with_histogram=*/true);
    CHECK(fake_device().host_reads == 0);
    std::vector<at::Tensor> rows;
    for (const at::Tensor& row : reduction.rows()) rows.push_back(row.cpu());
    CHECK(reduction.stats(rows).histogram.value() == summarize(x).stats.value().histogram);
  }
}

#if TORCH_VERSION_MINOR >= 14
TEST_CASE("A capture is respected without CUDA's driver") {
  const at::Tensor t = on_fake_device(at::ones({3}));
  fake_device().is_capturing = true;
  const Summary summary = summarize(t);
  fake_device().is_capturing = false;
  CHECK((summary.reason == "a graph is being captured" && fake_device().host_reads == 0));
}
#endif

TEST_CASE("Every kind of NCCL backend exchanges on its device") {
  struct Backend {
    std::string name;
    std::string getBackendName() const { return name; }  // NOLINT(readability-identifier-naming)
  };
  for (Backend backend : {Backend{"nccl"}, Backend{"nccl2"}, Backend{"nccl-lazy"}, Backend{"xccl"},
                          Backend{"gloo"}}) {
    CHECK(detail::lacks_cpu(backend, 0) == (backend.name != "gloo"));
  }
}

}  // namespace
}  // namespace lovely::test
