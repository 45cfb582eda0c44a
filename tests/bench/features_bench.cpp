// The features beside the line, on one thread and 2^25 elements, and the obvious ATen way for each.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/compare.hpp>
#include <lovely/image.hpp>
#include <lovely/lovely.hpp>
#include <lovely/plot.hpp>
#include <lovely/trace.hpp>

#include "bench/measure.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "support/host.hpp"
#include "support/tensor_samples.hpp"

namespace lovely::bench {
namespace {

constexpr int64_t kCount = 1 << 25;

/// R is the time of `floats.sum()`.
void row(const char* name, const at::Tensor& floats, const Job& job, const Job& aten) {
  const Job unit = [&] { floats.sum(); };
  const double time = ratio(job, unit, 7);
  fmt::print("| {:<36} | {:6.2f} R | {:6.1f} R | {:9.1f} |\n", name, time, ratio(aten, unit, 1),
             extra_mib(job));
  std::fflush(stdout);
}

void statistics_of(const at::Tensor& x) {
  const auto [min, max] = at::aminmax(x);
  at::std_mean(x);
  x.histc(10, min.item(), max.item());
}

void comparisons(const at::Tensor& x) {
  const at::Tensor close = x * (1 + 1e-7);
  const at::Tensor far = x + at::randn_like(x);
  row(
      "compare, close", x, [&] { (void)to_string(compare(close, x)); },
      [&] { at::allclose(close, x); });
  row(
      "compare, not close", x, [&] { (void)to_string(compare(far, x)); },
      [&] { at::allclose(far, x); });
  const at::Tensor lone =
      at::sparse_coo_tensor(torch::tensor({{5}, {7}}), at::ones({1}), {4096, 8192});
  row(
      "compare, sparse with one entry", x, [&] { (void)to_string(compare(lone, lone)); },
      [&] { at::allclose(lone.to_dense(), lone.to_dense()); });
}

void summaries(const at::Tensor& x) {
  const auto line = [](const at::Tensor& t, int depth = 0) {
    return [t, depth] { (void)to_string(summarize(t, options_with(&Options::depth, depth))); };
  };
  row(
      "plot, 200 bins", x, [&] { (void)to_string(plot(x, {200})); }, [&] { x.histc(200); });
  row(
      "plot, 1000 bins", x, [&] { (void)to_string(plot(x, {1000})); }, [&] { x.histc(1000); });
  const at::Tensor z = at::randn({kCount}, at::kComplexFloat);
  row("summarize, complex64", x, line(z), [&] { statistics_of(z.abs()); });
  const at::Tensor matrix = x.view({4096, 8192});
  const at::Tensor bytes = at::quantize_per_tensor(x, 0.03, 0, at::kQInt8);
  const at::Tensor by_row = at::quantize_per_channel(matrix, at::rand({4096}, at::kDouble) + 0.01,
                                                     at::zeros({4096}, at::kLong), 0, at::kQInt8);
  const at::Tensor nibbles = at::quantize_per_tensor(x, 0.5, 8, at::kQUInt4x2);
  row("summarize, qint8", x, line(bytes), [&] { statistics_of(bytes.dequantize()); });
  row("summarize, qint8 per channel", x, line(by_row), [&] { statistics_of(by_row.dequantize()); });
  row("summarize, quint4x2", x, line(nibbles), [&] { statistics_of(nibbles.dequantize()); });
  if (const auto float4 = test::find_dtype("Float4_e2m1fn_x2")) {
    const at::Tensor codes = at::randint(256, {kCount}, at::kByte);
    const at::Tensor meanings = at::randn({256, 2});
    row("summarize, float4", x, line(codes.view(*float4)),
        [&] { statistics_of(meanings.index_select(0, codes.to(at::kInt))); });
  }
  const at::Tensor csr = matrix.relu().to_sparse_csr();
  row("summarize, CSR half full, depth 1", x, line(csr, 1), [&] { statistics_of(csr.to_dense()); });
}

template <class T>
void conversion(const char* name, const at::Tensor& floats, const at::Tensor& t) {
  row(
      name, floats, [&] { (void)to_vector<T>(t); },
      [&] {
        const at::Tensor converted = t.to(c10::CppTypeToScalarType<T>::value);
        return std::vector<T>(converted.data_ptr<T>(), converted.data_ptr<T>() + converted.numel());
      });
}

void helpers(const at::Tensor& x) {
  const at::Tensor transposed = x.view({4096, 8192}).t();
  row(
      "hash, transposed", x, [&] { (void)hash(transposed); },
      [&] { (void)hash(transposed.contiguous()); });
  conversion<double>("to_vector, float32 to double", x, x);
  conversion<int32_t>("to_vector, float32 to int32", x, x);
  conversion<float>("to_vector, float16 to float", x, x.to(at::kHalf));
  conversion<float>("to_vector, int64 to float", x, x.to(at::kLong));
  const at::Tensor half = x.narrow(0, 0, kCount / 2);
  row(
      "Safe division of 64 MiB", half, [&] { (void)prepare_for_safe_division(half); },
      [&] { half + at::where(half < 0, -1.0, 1.0) * (half.abs().max() * 1e-5); });
  const at::Tensor picture = at::rand({3, 4096, 4096});
  row(
      "rgb at 4096², 48 MiB of pixels", picture, [&] { (void)rgb(picture); },
      [&] {
        picture.clamp(0, 1).mul(255).round().to(at::kByte).permute({1, 2, 0}).contiguous();
      });
}

/// Both passes of the reducer alone, with each instruction set that the processor has.
void instruction_sets(const at::Tensor& x) {
  fmt::print(
      "\n| Kernels | float32 | in the cache | float16 | complex64 |\n|---|--:|--:|--:|--:|\n");
  const std::array cases{x, x.narrow(0, 0, 1 << 20), x.to(at::kHalf), at::complex(x, x.flip(0))};
  for (const detail::Isa isa : test::available_isas()) {
    fmt::print("| {} |", std::array{"Baseline", "AVX2", "AVX-512"}[static_cast<size_t>(isa)]);
    for (const at::Tensor& t : cases) {
      const Job passes = [&] {
        test::both_passes(
            *detail::make_host_reducer(detail::dtype_of(t).encoding(), test::run_in_order, isa),
            detail::strided_memory(t, detail::Strided::Order::Memory));
      };
      fmt::print(" {:.1f} R |", ratio(passes, [&] { x.narrow(0, 0, t.numel()).sum(); }));
    }
    fmt::print("\n");
  }
}

/// Each case at two sizes ten times apart.
void growth() {
  fmt::print("\n| Case | Sizes | Time for each item, large over small |\n|---|---|--:|\n");
  const auto traced = [](const char* name, int64_t small,
                         const std::function<void(int64_t)>& work) {
    const auto at_size = [&](int64_t size) {
      return [&, size] {
        const NanTracer tracer;
        work(size);
      };
    };
    fmt::print("| {} | {}, {} | {:.2f}× |\n", name, small, 10 * small,
               ratio(at_size(10 * small), at_size(small), 5) / 10);
  };
  traced("Tracer, live tensors with an Inf", 3200, [](int64_t count) {
    std::vector<at::Tensor> alive;
    for (int64_t i = 0; i < count; ++i) alive.push_back(at::zeros({4}).log());
  });
  const at::Tensor rows = at::ones({20000, 4});
  traced("Tracer, a `_foreach_` list", 2000, [&](int64_t count) {
    const std::vector<at::Tensor> sums = at::_foreach_add(rows.narrow(0, 0, count).unbind(), 1);
    at::_foreach_mul_(sums, sums);
  });

  const auto nested = [](size_t count) {
    return at::_nested_tensor_from_tensor_list(std::vector(count, at::rand({10})));
  };
  const at::Tensor few = nested(10000);
  const at::Tensor many = nested(100000);
  const Job of_few = [&] { (void)compare(few, few); };
  const Job of_many = [&] { (void)compare(many, many); };
  fmt::print(
      "| `compare`, nested components | 10000, 100000 | {:.2f}×, with {:.1f} and {:.1f} MiB extra "
      "|\n",
      ratio(of_many, of_few, 5) / 10, extra_mib(of_few), extra_mib(of_many));

  for (const int64_t size : {50000, 500000}) {
    torch::nn::Embedding embedding(torch::nn::EmbeddingOptions(size, 64).sparse(true));
    torch::optim::SGD sgd(embedding->parameters(), 0.1);
    const at::Tensor tokens = at::randint(size, {1024}, at::kLong);
    const Job step = [&] {
      sgd.zero_grad();
      embedding(tokens).square().sum().backward();
      sgd.step();
    };
    const Job traced_step = [&] {
      const NanTracer tracer;
      step();
    };
    fmt::print("Traced step of a sparse Embedding({}, 64) on 1024 tokens: {:.2f}×\n", size,
               ratio(traced_step, step));
  }
}

void run_features() {
  at::set_num_threads(1);
  at::manual_seed(0);
  const at::Tensor x = at::randn({kCount});
  fmt::print(
      "\n| {:<36} |   lovely |     ATen | Extra MiB "
      "|\n|{:-<38}|---------:|---------:|----------:|\n",
      "Case", "");
  const at::Tensor cached = x.narrow(0, 0, 1 << 20);
  const auto often = [](const Job& job) {
    return [job] {
      for (int i = 0; i < 20; ++i) job();
    };
  };
  fmt::print(
      "| {:<36} | {:6.2f} R | {:6.1f} R | {:>9} |\n", "summarize, 2^20 in the cache",
      ratio(often([&] { (void)to_string(summarize(cached)); }), often([&] { cached.sum(); })),
      ratio(often([&] { statistics_of(cached); }), often([&] { cached.sum(); }), 1), "");
  comparisons(x);
  summaries(x);
  helpers(x);
  instruction_sets(x);
  growth();
}

}  // namespace
}  // namespace lovely::bench

int main() { lovely::bench::run_features(); }
