// Every result works with std::format. It needs a standard library that has it.
#include <ATen/ops/arange.h>

#include <lovely/compare.hpp>
#include <lovely/divergence.hpp>
#include <lovely/graph.hpp>
#include <lovely/image.hpp>
#include <lovely/load.hpp>
#include <lovely/lovely.hpp>
#include <lovely/plot.hpp>
#include <lovely/shards.hpp>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>
#include <lovely/watch.hpp>

#if defined(LOVELY_HAS_STD_FORMAT)

// A program that had its own formatter keeps it.
template <>
struct std::formatter<lovely::DeviceMemory> : std::formatter<int> {
  auto format(const lovely::DeviceMemory& /*memory*/, std::format_context& context) const {
    return std::formatter<int>::format(7, context);
  }
};

static_assert(std::formattable<lovely::TensorFile, char> &&
              std::formattable<lovely::NanFinding, char> &&
              std::formattable<lovely::ShardSummary, char>);

template <class... Results>
bool format_as_their_text(const Results&... results) {
  return (... && (std::format("<{}>", results) == '<' + to_string(results) + '>'));
}

int main() {
  using namespace lovely;
  const at::Tensor t = at::arange(100.0).view({10, 10});
  const std::vector list{t};
  Watch watch;
  watch.add(0, "t", t);
  const bool all_work = format_as_their_text(
      summarize(t), *summarize(t).stats, describe(t), compare(t, t), compare(list, list),
      table(list), graph(t), plot(t), chans(t), divergence(list, list), watch, WatchEvent());
  const bool takes_precision =
      std::format("{:.5}|{:.{}}", summarize(t[0][1]), Number(0.5), 1) == "tensor 1.00000|0.5";
  return all_work && takes_precision &&
                 std::format("{:*>4}|{}", Number(int64_t{12}), DeviceMemory()) == "**12|7"
             ? 0
             : 1;
}

#else
int main() { return 1; }
#endif
