// The kernels and the pairing behind compare, against its definition in 113-bit arithmetic.
#include <cmath>

#include "lovely/detail/compare/dense.hpp"
#include "support/host.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

struct Verdict {
  int64_t finite = 0;
  int64_t nan = 0;
  int64_t inf = 0;
  /// The errors that compete for the worst, by row-major index; -1 for the others.
  std::vector<Exact> absolute;
  std::vector<Exact> relative;
  long double relative_l2 = 0;
};

Verdict by_definition(const at::Tensor& actual, const at::Tensor& expected,
                      const Tolerance& tolerance) {
  const std::vector<Exact> a = exact_values(actual);
  const std::vector<Exact> e = exact_values(expected);
  const auto size = [](Exact x) { return x <= 0 ? 0 - x : x; };
  const auto is_nan = [](Exact x) { return std::isnan(static_cast<long double>(x)); };
  const auto is_finite = [&](size_t i) { return size(a[i]) <= DBL_MAX && size(e[i]) <= DBL_MAX; };
  const auto differs = [&](size_t i) {
    return size(a[i] - e[i]) > *tolerance.atol + *tolerance.rtol * size(e[i]);
  };
  Verdict verdict;
  Exact errors = 0;
  Exact sizes = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (is_finite(i)) {
      verdict.finite += differs(i) ? 1 : 0;
      errors += (a[i] - e[i]) * (a[i] - e[i]);
      sizes += e[i] * e[i];
    } else if (is_nan(a[i]) || is_nan(e[i])) {
      verdict.nan += tolerance.equal_nan && is_nan(a[i]) && is_nan(e[i]) ? 0 : 1;
    } else {
      verdict.inf += a[i] != e[i] ? 1 : 0;
    }
  }
  for (size_t i = 0; i < a.size(); ++i) {
    const bool competes = is_finite(i) && a[i] != e[i] && differs(i) == (verdict.finite > 0);
    verdict.absolute.push_back(competes ? size(a[i] - e[i]) : -1);
    verdict.relative.push_back(competes ? size(a[i] - e[i]) / size(e[i]) : -1);
  }
  verdict.relative_l2 = errors == 0 ? 0 : std::sqrt(static_cast<long double>(errors / sizes));
  return verdict;
}

/// As doubles, to which both may overflow.
bool is_near(long double x, long double right, double tolerance) {
  const auto rounded = static_cast<double>(right);
  return static_cast<double>(x) == rounded || std::abs(x - right) <= tolerance * right + DBL_MIN;
}

void check_worst(double error, int64_t index, const std::vector<Exact>& errors, double tolerance) {
  const auto worst = static_cast<long double>(*std::max_element(errors.begin(), errors.end()));
  CHECK(is_near(error, worst, tolerance));
  if (worst >= 0)
    CHECK(
        is_near(static_cast<long double>(errors.at(static_cast<size_t>(index))), worst, tolerance));
}

void check_result(const Comparison& result, const at::Tensor& actual, const Verdict& verdict,
                  double tolerance) {
  CHECK(result.compared == actual.numel());
  CHECK((result.nan_mismatches == verdict.nan && result.inf_mismatches == verdict.inf));
  CHECK(result.mismatches == verdict.finite + verdict.nan + verdict.inf);
  CHECK(is_near(result.relative_l2.value(), verdict.relative_l2, tolerance));
  for (const auto& [worst, errors] : {std::pair{&result.worst_absolute, &verdict.absolute},
                                      std::pair{&result.worst_relative, &verdict.relative}}) {
    int64_t index = 0;
    for (size_t dim = 0; *worst && dim < actual.sizes().size(); ++dim)
      index = index * actual.sizes()[dim] + (*worst)->index.at(dim);
    check_worst(*worst ? (*worst)->error : -1, index, *errors, tolerance);
    if (*worst)
      CHECK((*worst)->actual.real.as<Exact>() == exact_values(actual)[static_cast<size_t>(index)]);
  }
}

TEST_CASE("compare matches its definition on each instruction set and on a device") {
  Random random(51);
  const std::vector<at::ScalarType> dtypes = real_dtypes();
  for (size_t round = 0; round < dtypes.size() * kRecipes; ++round) {
    const at::ScalarType dtype = dtypes[round % dtypes.size()];
    const auto recipe = static_cast<int>(round / dtypes.size());
    const size_t count = round % 50 == 0 ? 150001 : 1 + pick(random, round % 3 == 0 ? 40 : 12000);
    const at::Tensor flat = sample_tensor(dtype, recipe, count, random);
    // Most pairs are equal, unless the dtypes differ.
    const bool is_mixed = pick(random, 5) == 0;
    const at::Tensor other = sample_tensor(is_mixed ? dtypes[pick(random, dtypes.size())] : dtype,
                                           recipe, count, random);
    if (!is_mixed) {
      const at::ScalarType bits = detail::plain_dtype_of_size(flat.element_size());
      const auto half = static_cast<int64_t>(pick(random, count));
      other.view(bits).slice(0, half).copy_(flat.view(bits).slice(0, half));
    }
    Random same_view = random;
    const at::Tensor actual = random_view(flat, random);
    const at::Tensor expected = random_view(other, same_view);
    // Powers of two keep the limit free of rounding.
    const Tolerance tolerance{std::array{0.0, 0x1p-4, 4.0}[pick(random, 3)], 0,
                              pick(random, 2) == 0, false};
    CAPTURE(round, dtype, expected.scalar_type(), recipe, actual.sizes(), actual.strides(),
            *tolerance.rtol);
    const Verdict verdict = by_definition(actual, expected, tolerance);
    check_result(compare(actual, expected, tolerance), actual, verdict, 1e-12);
    check_result(compare(on_fake_device(actual), on_fake_device(expected), tolerance), actual,
                 verdict, 1e-12);

    const detail::PairTally tally = detail::judge_on_host(
        detail::host_array(actual), detail::host_array(expected),
        {*tolerance.rtol, 0, tolerance.equal_nan}, run_on_own_threads, detail::Isa::Baseline);
    CHECK((tally.finite_mismatches == verdict.finite && tally.nan_mismatches == verdict.nan &&
           tally.inf_mismatches == verdict.inf));
    CHECK(is_near(tally.error.over(tally.expected), verdict.relative_l2, 1e-12));
    check_worst(tally.worst[0].error, tally.worst[0].index, verdict.absolute, 1e-12);
    check_worst(tally.worst[1].error, tally.worst[1].index, verdict.relative, 1e-12);
  }
}

TEST_CASE("Close tensors get their exact worst errors, and one late mismatch is found") {
  at::manual_seed(6);
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
    const at::Tensor expected = at::randn({70000}).relu().to(dtype);
    const at::Tensor actual = (expected * (1 + at::rand({70000}) / 64)).to(dtype);
    const Tolerance tolerance{0x1p-4, 0x1p-20};
    for (const double late : {0.0, 0x1p-22, 0.5, static_cast<double>(kNan)}) {
      actual[60000] = expected[60000] = 0;
      actual[60000] += late;
      CAPTURE(dtype, late);
      check_result(compare(actual, expected, tolerance), actual,
                   by_definition(actual, expected, tolerance), 1e-12);
    }
  }
}

TEST_CASE("The summaries that compare makes as it judges match the exact reference") {
  Random random(52);
  const std::array dtypes{at::kFloat, at::kHalf, at::kFloat, at::kBFloat16, at::kInt};
  for (int round = 0; round < 2 * kRecipes; ++round) {
    const at::ScalarType dtype = round < kRecipes ? at::kFloat : dtypes[pick(random, 5)];
    // The first two tasks are whole, and the last may end in part of a block.
    const size_t count = 2 * 65536 + 1024 * (1 + pick(random, 3)) + (round % 3 == 0 ? 8 : 0);
    const at::Tensor expected = sample_tensor(dtype, round % kRecipes, count, random);
    const at::Tensor actual = expected.to(round % 4 == 3 ? at::kFloat : dtype, false, true);
    // These give the two tensors another range, mean and count of zeros.
    actual[70000] = 0;
    if (round % 2 == 0) actual[5] = actual[5] * 3 + 1;
    CAPTURE(round, dtype, count);
    const std::array values{exact_values(actual), exact_values(expected)};
    const Tolerance tolerance{0x1p-4, round % 3 == 1 ? 0 : 1e30, true, false};
    const Comparison result =
        compare(actual.view({-1, 2}).t(), expected.view({-1, 2}).t(), tolerance);
    CHECK(differences(result.actual.stats.value(), values[0], kLoose) == kNone);
    CHECK(differences(result.expected.stats.value(), values[1], kLoose) == kNone);
    CHECK(result.actual.stats->histogram == summarize(actual).stats->histogram);

    for (const detail::Isa isa : available_isas()) {
      const auto scanned = [&](detail::Parallel parallel) {
        detail::FirstPasses passes;
        detail::judge_on_host(detail::host_array(actual), detail::host_array(expected),
                              {*tolerance.rtol, *tolerance.atol, true}, parallel, isa, &passes);
        return std::array{second_pass(*passes[0], detail::host_array(actual).memory),
                          second_pass(*passes[1], detail::host_array(expected).memory)};
      };
      const std::array<Stats, 2> in_order = scanned(run_in_order);
      const std::array<Stats, 2> on_threads = scanned(run_on_own_threads);
      for (size_t side = 0; side < 2; ++side) {
        CAPTURE(isa, side);
        CHECK(differences(in_order[side], values[side]) == kNone);
        CHECK(to_json(on_threads[side]) == to_json(in_order[side]));
      }
    }
  }
}

TEST_CASE("Tensors that share a device are compared there") {
  at::manual_seed(5);
  const at::Tensor expected = at::randn({1200, 1000});
  const at::Tensor actual = expected.clone();
  actual[1100][7] += 1;
  actual[3][3] = kNan;
  for (const bool has_float64 : {true, false}) {
    fake_device().has_float64 = has_float64;
    const at::Tensor ours = on_fake_device(actual);
    const at::Tensor theirs = on_fake_device(expected);
    const Comparison result = compare(ours, theirs);
    fake_device().has_float64 = true;
    CHECK(fake_device().bytes_read < 2000);
    CHECK(fake_device().peak - fake_device().allocated <= 32 << 20);
    check_result(result, actual, by_definition(actual, expected, {1.3e-6, 1e-5}), 1e-4);
  }
  const at::Tensor z = at::randn({9000}, at::kComplexFloat);
  const Comparison there = compare(on_fake_device(z).conj(), on_fake_device(z));
  const Comparison here = compare(z.conj(), z);
  CHECK((there.mismatches == here.mismatches &&
         there.worst_absolute->index == here.worst_absolute->index));
  CHECK(is_near(*here.relative_l2, (z.conj() - z).norm().item<double>() / z.norm().item<double>(),
                1e-5));
}

TEST_CASE("Sparse tensors compare as their dense forms do, at the cost of their entries") {
  at::manual_seed(6);
  const auto forms = [](const at::Tensor& t) {
    return std::vector{t,
                       t.to_sparse(),
                       t.to_sparse(1),
                       t.to_sparse_csr(),
                       t.to_sparse_csc(),
                       t.to_sparse_bsr({2, 3})};
  };
  const at::Tensor expected = at::randn({6, 9}) * (at::rand({6, 9}) < 0.3);
  for (const at::Tensor& actual :
       {expected, expected * 0, expected + at::randn({6, 9}) * (at::rand({6, 9}) < 0.1)}) {
    const Verdict verdict = by_definition(actual, expected, {0, 0});
    for (const at::Tensor& ours : forms(actual)) {
      for (const at::Tensor& theirs : forms(expected))
        check_result(compare(ours, theirs, {0, 0}), actual, verdict, 1e-12);
    }
  }
  const int64_t side = int64_t{1} << 30;
  const auto lone = [&](int64_t row) {
    return at::sparse_coo_tensor(torch::tensor({row, side - 1}).view({2, 1}),
                                 at::full({1}, row, at::kLong), {side, side});
  };
  const Comparison vast = compare(lone(5), lone(7));
  CHECK((vast.compared == side * side && vast.mismatches == 2));
  CHECK(vast.worst_absolute.value().index == std::vector<int64_t>{7, side - 1});

  const at::Tensor wide = at::zeros({3, 300000});
  wide[2][299999] = 4;
  CHECK(compare(wide.to_sparse(), wide * 2).worst_absolute.value().index ==
        std::vector<int64_t>{2, 299999});
}

TEST_CASE("Nested tensors compare by their components") {
  const auto nested = [](double last) {
    return at::_nested_tensor_from_tensor_list(
        {at::ones({2, 2}), at::ones({0, 2}), at::ones({1, 2}) * last});
  };
  for (const bool transposed : {false, true}) {
    const auto form = [&](double last) {
      return transposed ? nested(last).transpose(1, 2) : nested(last);
    };
    const Comparison result = compare(form(3), form(1));
    CHECK((result.compared == 6 && result.mismatches == 2 &&
           result.worst_absolute.value().index == std::vector<int64_t>{4}));
  }
}

TEST_CASE("A tiny difference beside a huge value is not lost") {
  const at::Tensor ours = torch::tensor({1e-300, 1e300}, at::kDouble);
  const at::Tensor theirs = torch::tensor({0.0, 1e300}, at::kDouble);
  CHECK(compare(ours, theirs, {0, 0}).relative_l2 > 0);
  CHECK(!compare(at::view_as_complex(torch::tensor({5e-324, 1e305}, at::kDouble)),
                 at::view_as_complex(torch::tensor({0.0, 1e305}, at::kDouble)), {0, 0}));
}

}  // namespace
}  // namespace lovely::test
