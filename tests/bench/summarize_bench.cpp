// The time from a tensor of 2^26 elements to its finished line, in units of sum().
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <lovely/summarize.hpp>

#include "bench/measure.hpp"

std::string unoptimized_line(const at::Tensor& t);
std::string unoptimized_line_compiled_once(const at::Tensor& t);

namespace lovely::bench {
namespace {

/// The same facts from ATen's operators, with the casts and the copy that they need.
void compose(const at::Tensor& t, bool histogram) {
  at::Tensor x = t.scalar_type() == at::kDouble ? t : t.to(at::kFloat);
  const at::Tensor finite = x.isfinite();
  if (!finite.all().item<bool>()) x = x.masked_select(finite);
  const auto [min, max] = at::aminmax(x);
  at::std_mean(x);
  if (histogram) x.histc(10, min.item(), max.item());
}

class Table {
 public:
  explicit Table(at::Tensor floats) : floats_(std::move(floats)) {
    std::vector<double> times(21);
    for (double& time : times) time = seconds(unit_);
    fmt::print("R = {:.2f} ms on {} threads\n\n", median(times) * 1e3, at::get_num_threads());
    fmt::print("| {:<34} | lovely |   ATen | Extra MiB |\n", "Case");
    fmt::print("|{:-<36}|-------:|-------:|----------:|\n", "");
  }

  void add(const char* name, const at::Tensor& t, bool histogram = true) {
    Options options;
    options.show_histogram = histogram;
    add_job(
        name, [&] { (void)to_string(summarize(t, options)); }, [&] { compose(t, histogram); });
  }

  void add_job(const char* name, const Job& job, const Job& composition) {
    const double time = ratio(job, unit_);
    const double memory = extra_mib(job);
    fmt::print("| {:<34} | {:4.2f} R | {:4.0f} R | {:9.2f} |\n", name, time,
               ratio(composition, unit_, 1), memory);
    std::fflush(stdout);
  }

 private:
  at::Tensor floats_;
  Job unit_ = [this] { floats_.sum(); };
};

void run() {
  at::manual_seed(0);
  const int64_t count = 1 << 26;
  const at::Tensor x = at::randn({count});
  Table table(x);
  table.add("float32", x);
  table.add("float32, no histogram", x, false);
  const at::Tensor transposed = x.view({8192, 8192}).t();
  table.add("float32, transposed", transposed);
  table.add("float32, transposed, no histogram", transposed, false);
  table.add("float32, channels-last", x.view({64, 128, 128, 64}).permute({0, 3, 1, 2}));
  table.add("float32, 1% NaN", x.masked_fill(at::rand({count}) < 0.01, NAN));
  table.add("float32, half -inf", x.masked_fill(at::rand({count}) < 0.5, -INFINITY));
  table.add("float16", x.to(at::kHalf));
  table.add("bfloat16", x.to(at::kBFloat16));
  table.add("float8_e4m3fn", x.to(at::kFloat8_e4m3fn));
  table.add("int8", (x * 20).to(at::kChar));
  table.add("uint8", at::randint(256, {count}, at::kByte));
  table.add("bool", x > 0);
  table.add("int32", (x * 1e6).to(at::kInt));
  table.add("float64", x.to(at::kDouble));
  table.add("int64", (x * 1e12).to(at::kLong));
  table.add_job(
      "float32, compiled at -O0", [&] { unoptimized_line(x); }, [&] { compose(x, true); });
  table.add_job(
      "float32, at -O0 and compiled once", [&] { unoptimized_line_compiled_once(x); },
      [&] { compose(x, true); });
  table.add("float32, every second of 2^27", x.repeat({2}).slice(0, 0, 2 * count, 2));
}

}  // namespace
}  // namespace lovely::bench

int main() { lovely::bench::run(); }
