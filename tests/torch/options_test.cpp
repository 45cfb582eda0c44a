#include <atomic>
#include <sstream>
#include <thread>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

Options with_precision(int precision) {
  Options options;
  options.precision = precision;
  return options;
}

std::string half() { return to_string(summarize(at::full({}, 0.5))); }

TEST_CASE("A call's options beat the scope's, which beat the process's") {
  set_default_options(with_precision(1));
  CHECK(half() == "tensor 0.5");
  {
    const OptionsGuard outer(with_precision(2));
    {
      const OptionsGuard inner(with_precision(4));
      CHECK(half() == "tensor 0.5000");
      CHECK(line(at::full({}, 0.5), with_precision(5)) == "tensor 0.50000");
    }
    CHECK(default_options().precision == 2);
    std::string elsewhere;
    std::thread([&] { elsewhere = half(); }).join();
    CHECK(elsewhere == "tensor 0.5");
  }
  set_default_options({});
  CHECK(half() == "tensor 0.500");
}

TEST_CASE("A formatter serves one call, or as the default") {
  Options options;
  options.formatter = [](const Summary& given) { return given.dtype + "!"; };
  CHECK(line(at::ones({2}), options) == "float32!");
  CHECK(half() == "tensor 0.500");
  set_default_options(options);
  std::ostringstream stream;
  stream << summarize(at::arange(2));
  set_default_options({});
  CHECK(stream.str() == "int64!");
}

TEST_CASE("Defaults can change while other threads print") {
  std::atomic<int> torn{0};
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&torn, id] {
      for (int i = 0; i < 300; ++i) {
        Options options = with_precision(id);
        options.formatter = [id](const Summary& given) {
          return given.options.precision == id ? "" : "?";
        };
        set_default_options(options);
        torn += half().empty() ? 0 : 1;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  set_default_options({});
  CHECK(torn == 0);
}

TEST_CASE("An option out of range is an error that names it") {
  const auto error_with = [](auto member, int value) {
    Options options;
    options.*member = value;
    return error_of([&] { (void)summarize(at::ones({1}), options); });
  };
  CHECK(error_with(&Options::precision, -1) ==
        "lovely::summarize: precision must be from 0 to 100, but got -1");
  CHECK_THAT(error_with(&Options::threshold_min, 9), ContainsSubstring("threshold_min must not"));
  CHECK_THAT(error_with(&Options::show_mem_above, -2), ContainsSubstring("show_mem_above must"));
  CHECK_THAT(error_with(&Options::depth, -1), ContainsSubstring("depth must"));
  CHECK_THAT(error_with(&Options::deeper_width, -1), ContainsSubstring("deeper_width must"));
  CHECK_THAT(error_with(&Options::indent, -1), ContainsSubstring("indent must"));
  CHECK_THAT(error_of([] { set_default_options(with_precision(101)); }),
             StartsWith("lovely::set_default_options: precision"));
  CHECK_THAT(error_of([] { const OptionsGuard guard(with_precision(101)); }),
             StartsWith("lovely::OptionsGuard: precision"));
  CHECK(half() == "tensor 0.500");
}

TEST_CASE("LOVELY_DBG prints where and what, and yields the value once") {
  int calls = 0;
  const auto make = [&](int a, int b) { return at::full({}, a + b + calls++); };
  std::ostringstream captured;
  std::streambuf* before = std::cerr.rdbuf(captured.rdbuf());
  const int where = __LINE__ + 1;
  const at::Tensor& kept = LOVELY_DBG(make(1, 2));
  const std::string printed = captured.str();
  at::Tensor lvalue = at::ones({1});
  const at::Tensor* same = &LOVELY_DBG(lvalue);
  std::cerr.rdbuf(before);
  CHECK(printed == "[options_test.cpp:" + std::to_string(where) + "] make(1, 2) = tensor i64 3\n");
  CHECK(calls == 1);
  CHECK(kept.item<int>() == 3);
  CHECK(same == &lvalue);
}

}  // namespace
}  // namespace lovely::test
