#include <cfenv>

#include "lovely/detail/reduce/aten/reducer.hpp"
#include "support/host.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

/// Drives the reducer itself, since a Reduction would give a CPU tensor to another.
Stats aten_stats(const at::Tensor& t) {
  detail::AtenReducer reducer(t);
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

}  // namespace
}  // namespace lovely::test
