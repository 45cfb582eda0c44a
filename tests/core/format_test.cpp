#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <iomanip>
#include <locale>
#include <sstream>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/format/json.hpp"
#include "lovely/format/output.hpp"
#include "support/host.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {
namespace {

Summary summary_of(const std::vector<double>& values) {
  Summary summary;
  summary.state = Summary::State::Readable;
  summary.numel = static_cast<int64_t>(values.size());
  summary.shape = {*summary.numel};
  summary.dtype = "float32";
  summary.layout = "strided";
  summary.device = "cpu";
  summary.stats = stats_of(values);
  return summary;
}

std::string number(double x, const Options& options = {}) {
  return detail::NumberWriter(options)(x);
}

TEST_CASE("Numbers turn scientific outside the thresholds") {
  CHECK(number(0) == "0.");
  CHECK(number(detail::from_bits(detail::kSignBit)) == "0.");
  CHECK(number(1000) == "1000.000");
  CHECK(number(-1000.5) == "-1.000e+03");
  CHECK(number(1e-4) == "1.000e-04");
  CHECK(number(9.99e-5) == "9.990e-05");
  CHECK(number(-detail::not_a_number()) == "nan");
  CHECK(number(-detail::infinity()) == "-inf");
  Options options;
  options.precision = 1;
  options.threshold_max = 5;
  CHECK(number(12345.67, options) == "12345.7");
  options.sci_mode = true;
  CHECK(number(2, options) == "2.0e+00");
  options.sci_mode = false;
  CHECK(number(1e7, options) == "10000000.0");
}

TEST_CASE("Fixed notation rounds as printf does") {
  Random random(1);
  std::string wrong;
  for (int round = 0; round < 50000; ++round) {
    // Half of them have few bits, and so are often exactly halfway.
    const uint64_t mantissa = random() >> (round % 2 == 0 ? 11 : 54);
    const double x = std::ldexp(static_cast<double>(mantissa),
                                3 - static_cast<int>(pick(random, round % 4 < 2 ? 160 : 16))) *
                     (round % 3 == 0 ? -1 : 1);
    const auto precision = static_cast<int>(pick(random, 23));
    std::array<char, 64> expected{};
    std::snprintf(expected.data(), expected.size(), "%.*f", precision, x);
    if (detail::decimal_text(x, precision, false) != expected.data()) wrong = expected.data();
  }
  CHECK(wrong == kNone);
}

TEST_CASE("Sizes have as many decimals as they need") {
  CHECK(detail::bytes_text(0) == "0 B");
  CHECK(detail::bytes_text(1023) == "1023 B");
  CHECK(detail::bytes_text(1024) == "1 KiB");
  CHECK(detail::bytes_text(1200) == "1.17 KiB");
  CHECK(detail::bytes_text(12000) == "11.7 KiB");
  CHECK(detail::bytes_text(460992) == "450 KiB");
  CHECK(detail::bytes_text(uint64_t{4} << 40U) == "4 TiB");
  CHECK(detail::bytes_text(detail::exact_bytes(UINT64_MAX, int64_t{1} << 62, 8)) == "32 EiB");
}

TEST_CASE("A lone outlier shows in the histogram") {
  CHECK(detail::sparkline({INT64_MAX, 0, 0, 0, 0, 0, 0, 0, 0, 1}, false) == "█        ▁");
  CHECK(detail::sparkline({0, 1, 2, 3, 4, 5, 6, 7, 8, 8}, false) == " ▁▂▃▄▅▆▇██");
  CHECK(detail::sparkline({0, 1, 2, 3, 4, 5, 6, 7, 8, 8}, true) == " .:-=+*#@@");
}

TEST_CASE("Fields depend on the count of finite values") {
  const double nan = detail::not_a_number();
  CHECK(to_string(summary_of({nan, nan})) == "tensor[2] NaN!");
  CHECK(to_string(summary_of({nan, 42})) == "tensor[2] x=42.000 NaN!");
  CHECK(to_string(summary_of({nan, 0, 0})) == "tensor[3] μ=0. σ=0. NaN!");
  CHECK(to_string(summary_of({1, 3})) == "tensor[2] μ=2.000 σ=1.414");
  CHECK(to_string(summary_of({1, 3, 2})) == "tensor[3] x∈[1.000, 3.000] μ=2.000 σ=1.000");
}

TEST_CASE("A deviation too large for a double still prints") {
  CHECK(to_string(summary_of({-DBL_MAX, DBL_MAX})) == "tensor[2] μ=0. σ=2.542e+308");
}

TEST_CASE("The device comes before the values") {
  Summary summary = summary_of({1});
  summary.shape = {};
  summary.device = "cuda:0";
  summary.values = {{Number(1.0)}};
  summary.value_shapes = {{}};
  CHECK(to_string(summary) == "tensor cuda:0 1.000");
}

TEST_CASE("Themes colour the state, the flags and the gradient") {
  Summary summary = summary_of({0, 0, 0});
  summary.grad_state = Summary::Grad::Present;
  summary.grad = std::make_shared<Summary>(summary_of({1, 3, detail::infinity()}));
  const std::string bare = "tensor[3] all_zeros grad={ μ=2.000 σ=1.414 +Inf! }";
  CHECK(to_string(summary) == bare);
  summary.options.color = true;
  CHECK(to_string(summary) ==
        "tensor[3] \x1b[38;2;127;127;127mall_zeros\x1b[0m "
        "grad=\x1b[34m{ μ=2.000 σ=1.414 \x1b[31m+Inf!\x1b[0m\x1b[0m\x1b[34m }\x1b[0m");
  CHECK(AnsiFormatter{Theme::blank()}(summary) == bare);
  CHECK(AnsiFormatter{{"<m>", "<a>", "", "</>"}}(summary) ==
        "tensor[3] <m>all_zeros</> grad={ μ=2.000 σ=1.414 <a>+Inf!</> }");
}

TEST_CASE("ASCII keeps the facts, and no control character gets through") {
  Summary summary = summary_of({1, 2, 3});
  summary.grad_state = Summary::Grad::NonLeaf;
  summary.grad_fn = "é\x1b[2J";
  CHECK(to_string(summary) ==
        "tensor[3] x∈[1.000, 3.000] μ=2.000 σ=1.000 grad (non-leaf) é\\x1b[2J");
  summary.options.ascii = true;
  CHECK(to_string(summary) ==
        R"(tensor[3] x in [1.000, 3.000] mean=2.000 std=1.000 grad (non-leaf) \xc3\xa9\x1b[2J)");
}

TEST_CASE("The stream's locale and flags change nothing, and are not changed") {
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\1"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new Commas));
  std::ostringstream stream;
  stream << std::hex << std::showpos << std::setprecision(1) << std::setw(99);
  const auto flags = stream.flags();
  stream << summary_of(std::vector<double>(20, 12.5)) << '!';
  std::locale::global(before);
  CHECK(stream.str() == "tensor[20] x∈[12.500, 12.500] μ=12.500 σ=0.!");
  CHECK(stream.flags() == flags);
  CHECK(stream.precision() == 1);
}

TEST_CASE("fmt prints a summary, with padding on request") {
  CHECK(fmt::format("{}", Summary{}) == "tensor undefined");
  CHECK(fmt::format("{:>18}", Summary{}) == "  tensor undefined");
}

TEST_CASE("Statistics and numbers print, and numbers compare by value") {
  const Stats stats = stats_of({0.1, 3});
  CHECK(fmt::format("{} {} {}", stats, *stats.min, Number(true)) == "μ=1.550 σ=2.051 0.1 True");
  CHECK(to_string(Stats{}) == "empty");
  CHECK(*stats.max == Number(3U));
  CHECK(Number(-0.0) == Number(0.0));
  CHECK(Number(-1) != Number(UINT64_MAX));
  CHECK(Number(0x1p62) != Number((int64_t{1} << 62) + 1));
  CHECK(Number(detail::not_a_number()) != Number(detail::not_a_number()));
}

TEST_CASE("A formatter can decorate the built-in line, and may throw") {
  Summary summary;
  summary.options.formatter = [](const Summary&) -> std::string { throw std::range_error("no"); };
  CHECK_THROWS_AS(to_string(summary), std::range_error);
  summary.options.formatter = [](const Summary& given) { return "<" + to_string(given) + ">"; };
  CHECK(to_string(summary) == "<tensor undefined>");
  summary.options.formatter = JsonFormatter{};
  CHECK(to_string(summary) == to_json(summary));
}

TEST_CASE("JSON is strict and exact") {
  CHECK(to_json(stats_of({0.1, 0.1, detail::not_a_number()})) ==
        R"({"finite":2,"nan":1,"pos_inf":0,"neg_inf":0,"zeros":0,"min":0.1,"max":0.1,)"
        R"("mean":0.1,"std":0.0,"histogram":null})");
  CHECK(to_json(Summary{}) ==
        R"({"version":1,"shape":null,"names":null,"dtype":null,"layout":null,"device":null,)"
        R"("batched":false,"numel":null,"nnz":null,"nbytes":null,"state":"undefined",)"
        R"("reason":null,"stats":null,"values":null,"repr":null,"requires_grad":false,)"
        R"("grad_state":"not_required","grad":null,"grad_fn":null,"slices":[],)"
        R"("omitted_slices":0})");
  CHECK(detail::Json(Number(UINT64_MAX)).text == "18446744073709551615");
  CHECK(detail::Json(Number(true)).text == "1");
  CHECK(detail::Json(detail::infinity()).text == "null");
  CHECK(detail::Json("a\"\\\n\xff\xed\xa0\x80é").text ==
        R"("a\"\\\u000a\ufffd\ufffd\ufffd\ufffdé")");
}

}  // namespace
}  // namespace lovely::test
