#include "lovely/plot.hpp"

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

std::vector<int64_t> reference_counts(const at::Tensor& t, const Plot& plot) {
  const size_t bins = plot.counts.size();
  const auto low = plot.low.as<Exact>();
  const auto high = plot.high.as<Exact>();
  std::vector<int64_t> counts(bins);
  for (const Exact x : exact_values(t)) {
    if (!std::isfinite(static_cast<double>(x)) || (plot.plot_options.skip_zeros && x == 0))
      continue;
    size_t bin = low == high ? bins / 2 : 0;
    while (low != high && bin + 1 < bins && x * bins >= low * (bins - bin - 1) + high * (bin + 1))
      ++bin;
    ++counts[bin];
  }
  return counts;
}

TEST_CASE("A plot counts every value, on the tensor's device") {
  Random random(71);
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kLong, at::kChar, at::kBool}) {
    for (const int recipe : {0, 1, 2, 4, 5, 6, 7, 8, 11}) {
      const at::Tensor t = sample_tensor(dtype, recipe, 4200, random);
      PlotOptions options;
      options.bins = 1 + pick(random, 40);
      options.skip_zeros = pick(random, 2) == 0;
      options.center = static_cast<PlotOptions::Center>(pick(random, 3));
      const Plot result = plot(t, options);
      CAPTURE(dtype, recipe, *options.bins, options.center);
      CHECK(result.counts == reference_counts(t, result));
      CHECK(plot(on_fake_device(t), options).counts == result.counts);
      CHECK(fake_device().bytes_read < 1000);
      CHECK_THAT(to_string(result), ContainsSubstring("┬"));
    }
  }
}

TEST_CASE("Evenly spread integers give even bars") {
  CHECK(plot(at::arange(256).repeat({3}), {{}, 80}).counts == std::vector<int64_t>(64, 12));
  CHECK(plot(at::arange(5), {{}, 80}).counts == std::vector<int64_t>(5, 1));
  CHECK(plot(at::arange(5), {1000}).counts.size() == 1000);
}

TEST_CASE("A plot has bars, an axis and marks") {
  const at::Tensor t = at::arange(4).repeat_interleave(torch::tensor({1, 8, 16, 1}));
  PlotOptions options{4, 24, 2};
  CHECK(to_string(plot(t, options)) == line(t) +
                                           "\n"
                                           "            ██████\n"
                                           "▁▁▁▁▁▁████████████▁▁▁▁▁▁\n"
                                           "┬───────┬────┬────┬────┬\n"
                                           "0      -σ    μ   +σ    3\n"
                                           "tallest bar 16");
  options.log_counts = options.skip_zeros = true;
  CHECK_THAT(to_string(plot(t, options)), ContainsSubstring("\n      ████████████▄▄▄▄▄▄\n") &&
                                              EndsWith("log scale, 1 zero left out"));
  options.center = PlotOptions::Center::Zero;
  CHECK(plot(t, options).low == Number(-3));
  CHECK(to_string(plot(at::full({11}, kNan))) == "tensor[11] NaN!");
  CHECK(to_string(plot(at::Tensor())) == "tensor undefined");
  CHECK(error_of([&] {
          (void)plot(t, {30, 24});
        }) == "lovely::plot: bins must be from 1 to 24, but got 30");
}

}  // namespace
}  // namespace lovely::test
