#include <cfenv>

#include "lovely/detail/reduce/aten/reducer.hpp"
#include "lovely/plot.hpp"
#include "support/host.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

/// Drives the reducer itself, since a Reduction would give a CPU tensor to another.
Stats aten_stats(const at::Tensor& t) {
  detail::AtenReducer reducer(t, detail::kUsualScratch);
  detail::Readback readback;
  do {
    reducer.scan(t, 1, readback);
  } while (reducer.end_round() != detail::Progress::All);
  Stats stats = reducer.stats();
  if (detail::deserves_histogram(stats)) {
    reducer.count(t, 1, detail::edges_between(*stats.min, *stats.max));
    reducer.request_counts(readback);
    stats.histogram = detail::histogram_from(reducer.edge_counts(), stats);
  }
  return stats;
}

TEST_CASE("Every reducer matches the reference over dtypes, strides and hard values") {
  Random random(11);
  for (const at::ScalarType dtype : real_dtypes()) {
    for (int round = 0; round < 2 * kRecipes; ++round) {
      const at::Tensor t = random_view(
          sample_tensor(dtype, round % kRecipes, awkward_length(random), random), random);
      CAPTURE(dtype, round, t.sizes(), t.strides());
      const std::vector<Exact> values = exact_values(t);
      CHECK(differences(summarize(t).stats.value(), values) == kNone);
      CHECK(differences(aten_stats(t), values, aten_tolerances(t)) == kNone);
      const auto baseline = detail::make_host_reducer(detail::dtype_of(t).encoding(), run_in_order,
                                                      detail::Isa::Baseline);
      const auto memory = detail::strided_memory(t, detail::Strided::Order::Memory);
      CHECK(differences(both_passes(*baseline, memory), values) == kNone);
    }
  }
}

TEST_CASE("Every bit pattern of the narrow floats is decoded as LibTorch decodes it") {
  for (const at::ScalarType dtype : real_dtypes()) {
    if (!at::isFloatingType(dtype) || c10::elementSize(dtype) > 2) continue;
    const bool wide = c10::elementSize(dtype) == 2;
    const at::Tensor all =
        at::arange(wide ? 65536 : 256).to(wide ? at::kShort : at::kByte).view(dtype);
    const std::vector<Exact> expected = exact_values(all);
    const detail::Encoding encoding = detail::dtype_of(dtype).encoding();
    CAPTURE(dtype);
    int wrong = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      const char* element = detail::first_element(all) + i * all.itemsize();
      const auto actual = detail::decode(encoding.scalar, element).as<double>();
      const auto right = static_cast<double>(expected[i]);
      wrong += actual == right || (std::isnan(actual) && std::isnan(right)) ? 0 : 1;
    }
    CHECK(wrong == 0);
    for (const at::Tensor& part : all.chunk(64)) {
      for (const detail::Isa isa : available_isas()) {
        const Stats stats =
            both_passes(*detail::make_host_reducer(encoding, run_in_order, isa),
                        detail::strided_memory(part, detail::Strided::Order::Memory));
        CHECK(differences(stats, exact_values(part)) == kNone);
      }
    }
  }
}

TEST_CASE("The ATen reducer keeps its accuracy across chunks") {
  Random random(2);
  for (const int recipe : {1, 10, 12, 13}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kLong}) {
      const at::Tensor t =
          sample_tensor(dtype, recipe, dtype == at::kLong ? 2000003 : 6300003, random);
      CAPTURE(dtype, recipe);
      CHECK(differences(aten_stats(t), exact_values(t), aten_tolerances(t)) == kNone);
    }
  }
}

TEST_CASE("Bins count past 2^24") {
  const int64_t count = (1 << 24) + 1001;
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kByte}) {
    const at::Tensor t = at::ones({count}, dtype);
    t[5] = 0;
    const Histogram expected{1, 0, 0, 0, 0, 0, 0, 0, 0, count - 1};
    CHECK(summarize(t).stats->histogram == expected);
    CHECK(aten_stats(t).histogram == expected);
  }
}

TEST_CASE("An expanded tensor costs its stored size") {
  const int64_t rows = int64_t{1} << 55;
  const Summary summary = summarize(at::arange(100, at::kDouble).expand({rows, 100}));
  CHECK(to_string(summary) ==
        "tensor[36028797018963968, 100] f64 n=3602879701896396800 (25 EiB) "
        "x∈[0. |██████████| 99.000] μ=49.500 σ=28.866");
  CHECK(summary.stats->histogram->at(3) == 10 * rows);
  CHECK_THAT(to_json(summary), ContainsSubstring(R"("nbytes":28823037615171174400,)"));
}

TEST_CASE("The thread count changes no bit") {
  Random random(4);
  const int before = at::get_num_threads();
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kLong, at::kByte}) {
    const at::Tensor t = sample_tensor(dtype, 1, 700001, random);
    std::set<std::string> results;
    for (const int threads : {1, 2, 3, 7}) {
      at::set_num_threads(threads);
      results.insert(to_json(summarize(t)));
    }
    CHECK(results.size() == 1);
  }
  at::set_num_threads(before);
}

TEST_CASE("The program's floating-point environment neither matters nor changes") {
  Random random(6);
  const at::Tensor t = sample_tensor(at::kFloat, 4, 200000, random);
  t[7] = kNan;
  const std::string expected = to_json(summarize(t)) + line(t);
  std::fenv_t saved;
  std::fegetenv(&saved);
  at::globalContext().setFlushDenormal(true);
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
#if defined(__GLIBC__)
  feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
#endif
  const std::string actual = to_json(summarize(t)) + line(t);
  const int raised = std::fetestexcept(FE_ALL_EXCEPT);
  const int rounding = std::fegetround();
  std::fesetenv(&saved);
  CHECK(actual == expected);
  CHECK(raised == 0);
  CHECK(rounding == FE_UPWARD);
}

TEST_CASE("Any number of bins is counted exactly, by every reducer") {
  Random random(12);
  for (const at::ScalarType dtype : real_dtypes()) {
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const at::Tensor t =
          random_view(sample_tensor(dtype, recipe, 1 + pick(random, 6000), random), random);
      const Stats stats = summarize(t).stats.value();
      if (stats.min == stats.max) continue;
      const detail::Edges edges = detail::edges_between(
          *stats.min, *stats.max, std::array<size_t, 4>{2, 7, 200, 1000}[pick(random, 4)]);
      std::vector<Exact> values;
      for (const Exact x : exact_values(t)) {
        if (x >= -static_cast<Exact>(kInf)) values.push_back(x);
      }
      std::sort(values.begin(), values.end());
      detail::EdgeCounts expected;
      for (const Number edge : edges)
        expected.push_back(values.end() -
                           std::lower_bound(values.begin(), values.end(), edge.as<Exact>()));

      CAPTURE(dtype, recipe, edges.size());
      const auto memory = detail::strided_memory(t, detail::Strided::Order::Memory);
      for (const detail::Isa isa : available_isas()) {
        const auto reducer =
            detail::make_host_reducer(detail::dtype_of(t).encoding(), run_in_order, isa);
        reducer->scan(memory, 1);
        reducer->count(memory, 1, edges);
        CHECK(reducer->edge_counts(edges) == expected);
      }
      detail::AtenEdgeCounter counter(t, {t, detail::kUsualScratch}, edges, stats.nan);
      detail::Readback readback;
      counter.add(t, 1);
      counter.request(readback);
      CHECK(counter.counts() == expected);
    }
  }
}

TEST_CASE("The magnitudes of complex64 are right on each instruction set") {
  Random random(13);
  for (int recipe = 0; recipe < kRecipes; ++recipe) {
    const at::Tensor z =
        random_view(sample_tensor(at::kFloat, recipe, 2 * awkward_length(random), random)
                        .view(at::kComplexFloat),
                    random);
    const at::Tensor parts = at::view_as_real(z).to(at::kDouble);
    const std::vector<Exact> expected = exact_values(parts.square().sum(-1).sqrt());
    CAPTURE(recipe);
    for (const detail::Isa isa : available_isas()) {
      const auto reducer =
          detail::make_host_reducer(detail::dtype_of(z).encoding(), run_in_order, isa);
      CHECK(differences(
                both_passes(*reducer, detail::strided_memory(z, detail::Strided::Order::Memory)),
                expected) == kNone);
    }
  }
}

TEST_CASE("Large quantized and float4 tensors are counted by their bytes") {
  at::manual_seed(3);
  const Warnings deprecations;
  const at::Tensor x = at::randn({3, 131073}) * 3;
  for (const at::ScalarType dtype : {at::kQInt8, at::kQUInt8, at::kQUInt4x2, at::kQUInt2x4}) {
    const at::Tensor t = at::quantize_per_tensor(x, 0.7, 2, dtype);
    const at::Tensor values = t.dequantize();
    const Summary summary = summarize(t, with_depth(1));
    CAPTURE(dtype);
    CHECK(differences(summary, values) == kNone);
    for (size_t row = 0; row < 3; ++row)
      CHECK(differences(summary.slices.at(row), values[static_cast<int64_t>(row)]) == kNone);
    CHECK(plot(t, {33}).counts == plot(values, {33}).counts);
  }
  const at::Tensor by_row = at::quantize_per_channel(x, torch::tensor({0.1, 0.2, 0.3}, at::kDouble),
                                                     torch::tensor({0, 5, -5}), 0, at::kQInt8);
  CHECK(differences(summarize(by_row, with_depth(1)).slices.at(2), by_row.dequantize()[2]) ==
        kNone);
  if (const auto float4 = find_dtype("Float4_e2m1fn_x2")) {
    const at::Tensor bytes = at::randint(256, {600, 500}, at::kByte).slice(1, 0, 500, 2);
    const at::Tensor meanings = torch::tensor(
        {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0});
    const at::Tensor values =
        meanings.index({at::stack({bytes.remainder(16), bytes.div(16, "floor")}).to(at::kLong)});
    CHECK(differences(summarize(detail::reinterpret(bytes, *float4)), values) == kNone);
  }
}

}  // namespace
}  // namespace lovely::test
