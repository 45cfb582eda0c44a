// The MemoryTracer: leaks are named at their lines, sound loops are steady, and the bytes are
// exact.
#include "lovely/memory.hpp"

#include <c10/core/CPUAllocator.h>

#include <deque>
#include <mutex>
#include <sstream>
#include <thread>

#include "lovely/graph.hpp"
#include "lovely/layers.hpp"
#include "lovely/trace.hpp"
#include "lovely/watch.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

namespace nn = torch::nn;
using MemoryVerdict = MemoryReport::Verdict;
using CauseKind = MemoryReport::Cause::Kind;

int leaking_line = 0;
#define LEAKS(...) (leaking_line = __LINE__, __VA_ARGS__)

/// The process may grow for reasons of its own, as under a sanitizer.
bool has_steady_tensors(const MemoryReport& report) {
  return report.verdict == MemoryVerdict::Steady || report.verdict == MemoryVerdict::ProcessGrowing;
}

struct Trainer {
  nn::Sequential model{nn::Linear(16, 32), nn::Tanh(), nn::Linear(32, 4)};
  torch::optim::Adam adam{model->parameters()};

  at::Tensor step(int64_t batch = 8) {
    adam.zero_grad();
    at::Tensor loss = model->forward(torch::randn({batch, 16})).square().mean();
    loss.backward();
    adam.step();
    return loss;
  }

  MemoryReport run(int steps, const std::function<void(int)>& each) {
    MemoryTracer tracer(model);
    for (int i = 0; i < steps; ++i) {
      each(i);
      tracer.mark();
    }
    MemoryReport report = tracer.report();
    UNSCOPED_INFO(report);
    return report;
  }
};

void check_leak(const MemoryReport& report, double growth, std::optional<CauseKind> cause) {
  CAPTURE(report);
  REQUIRE((!report && report.verdict == MemoryVerdict::Growing && report.site));
  CHECK(report.growth == growth);
  CHECK(report.site.value_or(Site()).line == leaking_line);
  CHECK_THAT(to_string(report),
             StartsWith("growing by ") &&
                 ContainsSubstring(fmt::format("memory_test.cpp:{}", leaking_line)));
  REQUIRE(report.causes.empty() == !cause);
  CHECK((!cause || report.causes[0].kind == cause));
}

TEST_CASE("Each kind of leak has its line and its bytes a step") {
  for (const int steps : {6, 30, 700}) {
    CAPTURE(steps);
    Trainer net;
    std::vector<at::Tensor> kept;
    const auto run = [&](const std::function<void()>& leak) {
      kept.clear();
      return net.run(steps, [&](int /*step*/) { net.step(), leak(); });
    };
    const MemoryReport list = run([&] { kept.push_back(LEAKS(torch::zeros({10, 100}))); });
    check_leak(list, 4000, {});
    CHECK((list.rows[0].bytes == 4000 * steps && list.rows[0].tensors == steps &&
           list.rows[0].growth == 4000));
    CHECK(list.rows[0].shape == std::vector<int64_t>{10, 100});

    at::Tensor all = torch::zeros({0});
    const at::Tensor more = torch::ones({50});
    check_leak(run([&] { all = LEAKS(torch::cat({all, more})); }), 200, {});

    check_leak(run([&] {
                 const at::Tensor large = torch::ones({64, 64});
                 kept.push_back(LEAKS(large[3]).detach());
               }),
               64 * 64 * 4, CauseKind::SmallView);

    // The graph holds the input and the result of tanh. The program holds the sum.
    const MemoryReport graphs = run([&] {
      const at::Tensor out = net.model->forward(torch::ones({8, 16}));
      kept.push_back(LEAKS(out.sum()));
    });
    check_leak(graphs, (8 * 16 + 8 * 32 + 1) * 4, CauseKind::GraphKept);
    CHECK(graphs.devices[0].live.saved_for_backward == (8 * 16 + 8 * 32) * 4 * steps);

    at::Tensor total = torch::zeros({});
    check_leak(run([&] {
                 const at::Tensor out = net.model->forward(torch::ones({8, 16})).sum();
                 LEAKS(total += out);
               }),
               (8 * 16 + 8 * 32) * 4, CauseKind::GraphExtended);

    // After its backward pass a graph has no tensors, but its nodes still pile up.
    total = torch::zeros({});
    const MemoryReport nodes = net.run(steps, [&](int /*step*/) {
      const at::Tensor loss = net.step();
      total = LEAKS(total + loss);
    });
    check_leak(nodes, 0, CauseKind::GraphExtended);
    CHECK(nodes.graph_growth * steps == static_cast<double>(describe(total).graph.value().nodes));
  }
}

TEST_CASE("A leak is found when it is rare, late, random, or under noise and a sawtooth") {
  Random random(27);
  for (int round = 0; round < 10; ++round) {
    const std::vector<std::pair<std::function<bool(int)>, double>> paces{
        {[](int step) { return step % 25 == 7; }, 16},
        {[](int step) { return step > 90; }, 400},
        {[&](int /*step*/) { return pick(random, 3) == 0; }, 0}};
    for (const auto& pace : paces) {
      std::vector<at::Tensor> kept;
      at::Tensor batch;
      const MemoryReport report = Trainer().run(100 + round, [&](int step) {
        batch = torch::empty({1000 + static_cast<int64_t>(pick(random, 100'000))});
        if (pace.first(step)) kept.push_back(LEAKS(torch::ones({100})));
      });
      check_leak(report, pace.second > 0 ? pace.second : report.growth, {});
    }
  }
  std::vector<at::Tensor> kept;
  const MemoryReport report = Trainer().run(100, [&](int step) {
    kept.push_back(LEAKS(torch::ones({100})));
    if (step % 10 == 9) kept.resize(kept.size() - 9);
  });
  check_leak(report, 40, {});
}

TEST_CASE("Sound loops are steady, with caches that fill and level off") {
  Random random(28);
  for (int round = 0; round < 12; ++round) {
    const int steps = round < 3 ? 20 : 60 + static_cast<int>(pick(random, 300));
    const auto size = [&] { return 1 + static_cast<int64_t>(pick(random, 50)); };
    Trainer net;
    std::deque<at::Tensor> ring;
    std::map<int64_t, at::Tensor> by_shape;
    std::vector<at::Tensor> epoch;
    std::vector<at::Tensor> dataset(static_cast<size_t>(steps));
    for (at::Tensor& item : dataset) item = torch::ones({64});
    at::Tensor state = torch::zeros({8, 16});
    at::Tensor total = torch::zeros({});
    const MemoryReport report = net.run(steps, [&](int step) {
      total += net.step(size()).detach() + dataset[static_cast<size_t>(step)].sum();
      ring.push_back(torch::ones({size(), 10}));
      if (static_cast<int>(ring.size()) > steps * (1 + round % 4) / 5) ring.pop_front();
      by_shape.try_emplace(step % 3, torch::ones({100}));
      if (step % 7 == 0) epoch.clear();
      epoch.push_back(torch::ones({size()}));
      net.model->forward(state = state.detach().tanh()).sum().backward();
      const torch::NoGradGuard no_grad;
      if (step % 10 == 9) net.model->forward(torch::ones({500, 16}));
    });
    CAPTURE(round, report);
    CHECK((has_steady_tensors(report) && report.causes.empty() && report.growth == 0 &&
           !report.site));
  }
}

TEST_CASE("A leak that pauses is never called steady") {
  for (const int epochs : {2, 3}) {
    std::vector<at::Tensor> kept;
    const MemoryReport report = Trainer().run(40 * epochs, [&](int step) {
      if (step % 40 < 30) kept.push_back(LEAKS(torch::ones({100})));
    });
    CHECK(report.verdict == (epochs == 2 ? MemoryVerdict::Unknown : MemoryVerdict::Growing));
    CHECK(report.site.value_or(Site()).line == leaking_line);
  }
}

TEST_CASE("Borrowed tensors that pile up are a doubt, and those that go hide no leak") {
  std::vector<float> memory(100);
  std::vector<at::Tensor> queue;
  const MemoryReport piling = Trainer().run(
      30, [&](int /*step*/) { queue.emplace_back(torch::from_blob(memory.data(), {100})).sum(); });
  CHECK((!piling && !piling.doubt.empty()));
  std::stringstream file;
  torch::save(torch::ones({100}), file);
  std::vector<at::Tensor> kept;
  CHECK(!Trainer()
             .run(10, [&](int /*step*/) { torch::load(kept.emplace_back(), file.seekg(0)); })
             .doubt.empty());
  const MemoryReport going = Trainer().run(30, [&](int /*step*/) {
    for (const at::Tensor& item : queue) item.sum();
    queue.pop_back();
    kept.push_back(LEAKS(torch::ones({100})));
  });
  check_leak(going, 400, {});
}

TEST_CASE("An evaluation after training is judged without marks, and its kept loss is named") {
  Trainer net;
  const MemoryTracer tracer(net.model);
  for (int step = 0; step < 10; ++step) net.step();
  std::vector<at::Tensor> kept;
  for (int step = 0; step < 30; ++step) {
    const at::Tensor scores = net.model->forward(torch::ones({8, 16}));
    const at::Tensor labels = torch::zeros({8}, torch::kLong);
    kept.push_back(LEAKS(torch::cross_entropy_loss(scores, labels)));
  }
  const MemoryReport report = tracer.report();
  check_leak(report, report.growth, CauseKind::GraphKept);
}

TEST_CASE("A sawtooth is steady in a long run, whose steps are sampled") {
  MemoryTracer tracer;
  std::vector<at::Tensor> kept;
  for (int step = 1; step <= 8000; ++step) {
    if (step % 63 == 0) kept.clear();
    kept.push_back(torch::empty({4}));
    tracer.mark();
    if (step % 500 == 0) CHECK(has_steady_tensors(tracer.report()));
  }
}

TEST_CASE("A buffer that one line fills as it drops another's is steady") {
  MemoryTracer tracer;
  std::vector<at::Tensor> buffer(100);
  for (at::Tensor& item : buffer) item = torch::zeros({100});
  for (size_t step = 0; step < 50; ++step) buffer[step] = torch::ones({100}), tracer.mark();
  CHECK(has_steady_tensors(tracer.report()));
}

TEST_CASE("A leak shows with a scope for each step, and beside a queue that drains") {
  MemoryTracer tracer;
  std::vector<at::Tensor> queue(50);
  for (at::Tensor& item : queue) item = torch::zeros({10'000});
  std::vector<at::Tensor> kept;
  for (int step = 0; step < 30; ++step) {
    RECORD_USER_SCOPE("step " + std::to_string(step));
    kept.push_back(LEAKS(torch::ones({100})));
    queue.pop_back();
    tracer.mark();
  }
  check_leak(tracer.report(), 400, {});
}

TEST_CASE("A pass that lacks a NoGradGuard is named, though nothing grows") {
  Trainer net;
  const MemoryReport report = net.run(20, [&](int step) {
    net.step();
    if (step % 5 == 4) LEAKS(net.model->forward(torch::ones({100, 16})));
  });
  REQUIRE((has_steady_tensors(report) && report.causes.size() == 1));
  CHECK((report.causes[0].kind == CauseKind::UnusedGraph &&
         report.causes[0].site.line == leaking_line));
  CHECK((report.causes[0].site.module == "0" &&
         report.causes[0].message.rfind("at least 4 passes", 0) == 0));
}

TEST_CASE("Bytes are split by their use, now and at the peak") {
  constexpr int64_t kWeights = int64_t{16 * 32 + 32 + 32 * 4 + 4} * 4;
  for (const bool has_trained : {false, true}) {
    Trainer net;
    if (has_trained) net.step();
    const MemoryTracer tracer(net.model);
    CHECK(tracer.report().live_bytes == (has_trained ? 2 : 1) * kWeights);
    net.step(1000);
    const at::Tensor out = net.model->forward(torch::ones({10, 16}));
    const MemoryReport report = tracer.report();
    CAPTURE(report);
    const MemoryReport::Device& device = report.devices.at(0);
    CHECK((device.live.parameters == kWeights && device.live.gradients == kWeights));
    CHECK((device.live.optimizer_state == 2 * kWeights && device.live.rest == 10 * 4 * 4));
    CHECK(device.live.saved_for_backward == 10 * (16 + 32) * 4);
    CHECK(device.at_peak.saved_for_backward >= 1000 * (16 + 32) * 4);
    int64_t at_peak = 0;
    for (const MemoryReport::Row& row : report.peak_rows) at_peak += row.bytes;
    CHECK((at_peak == report.peak_bytes &&
           report.peak_rows[0].shape == std::vector<int64_t>{1000, 32}));
    CHECK((!report && report.verdict == MemoryVerdict::Unknown));
    CHECK_THAT(to_string(report), StartsWith("no verdict after"));
  }
}

/// Takes the place of the CPU's allocator while it is alive. Its memory must not outlive it.
class CountingAllocator final : public c10::Allocator {
 public:
  static inline std::mutex mutex;
  static inline std::map<void*, int64_t> sizes;
  static inline int64_t live = 0;
  static inline int64_t peak = 0;

  CountingAllocator() { c10::SetCPUAllocator(this); }
  CountingAllocator(const CountingAllocator&) = delete;
  CountingAllocator& operator=(const CountingAllocator&) = delete;
  ~CountingAllocator() override { c10::SetCPUAllocator(c10::GetDefaultCPUAllocator()); }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
#if TORCH_VERSION_MINOR >= 3
  c10::DataPtr allocate(size_t bytes) override { return acquire(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
#else
  c10::DataPtr allocate(size_t bytes) const override { return acquire(bytes); }
#endif

 private:
  static c10::DataPtr acquire(size_t bytes) {
    void* data = c10::GetDefaultCPUAllocator()->raw_allocate(bytes);
    const std::lock_guard lock(mutex);
    peak = std::max(peak, live += sizes[data] = static_cast<int64_t>(bytes));
    return {data, data, release, c10::Device(c10::kCPU)};
  }
  static void release(void* data) {
    const std::lock_guard lock(mutex);
    live -= std::exchange(sizes[data], 0);
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }
};

/// One random use of memory, on a tensor that any thread may have made.
at::Tensor shuffled_memory(Random& random, const at::Tensor& old) {
  const auto size = 1 + static_cast<int64_t>(pick(random, 300));
  const bool is_plain =
      old.defined() && old.layout() == at::kStrided && old.is_floating_point() && old.numel() > 0;
  switch (pick(random, is_plain ? 11 : 5)) {
    case 0:
      return {};
    case 1:
      return at::empty({size});
    case 2:
      return at::rand({size, 3}).to_sparse();
    case 3:
      return at::eye(size % 9 + 1).to_sparse_csr();
    case 4:
      return at::zeros({size}).requires_grad_().exp().sin();
    case 5:
      return old.flatten().narrow(0, 0, 1);
    case 6:
      return old.requires_grad() ? old.detach() : old.clone().resize_({old.numel() + size});
    case 7:
      return std::get<1>(old.flatten().sort());
    case 8:
      return at::cat({old.flatten(), old.flatten()}).flatten().narrow(0, 0, 1).clone();
    case 9: {
      at::Tensor out = at::empty({0});
      return at::neg_out(out, old.detach());
    }
    default:
      return old.detach().to_sparse().coalesce().values();
  }
}

TEST_CASE("Live bytes agree with a wrapped allocator, on several threads") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const CountingAllocator allocator;
    const MemoryTracer tracer;
    std::mutex mutex;
    std::vector<at::Tensor> pool(seed % 2 == 0 ? 20 : 2000);
    const auto work = [&](uint64_t own_seed) {
      Random random(own_seed);
      for (size_t i = 0; i < pool.size() / 4 + 50; ++i) {
        at::Tensor t;
        const auto swap_with_pool = [&] {
          const std::lock_guard lock(mutex);
          std::swap(t, pool[pick(random, pool.size())]);
        };
        swap_with_pool();
        t = shuffled_memory(random, t);
        swap_with_pool();
      }
    };
    for (uint64_t round = 0; round < 3; ++round) {
      std::thread first(work, 100 * seed + round);
      std::thread second(work, 100 * seed + round + 10);
      work(100 * seed + round + 20);
      first.join();
      second.join();
      const MemoryReport report = tracer.report();
      CAPTURE(seed, round, report);
      CHECK(report.live_bytes == CountingAllocator::live);
    }
    pool.clear();
    CHECK((tracer.report().live_bytes == 0 && CountingAllocator::live == 0));
  }
}

TEST_CASE("The peak agrees with a wrapped allocator, and is close where very many are alive") {
  for (const size_t alive : {50U, 900U, 20'000U}) {
    const CountingAllocator allocator;
    CountingAllocator::peak = 0;
    const MemoryTracer tracer;
    Random random(alive);
    std::vector<at::Tensor> pool(alive);
    for (size_t i = 0; i < 4 * alive; ++i) {
      at::Tensor& place = pool[pick(random, alive)];
      place =
          i > 3 * alive ? at::Tensor() : at::empty({1 + static_cast<int64_t>(pick(random, 100))});
    }
    const int64_t lacking = CountingAllocator::peak - tracer.report().peak_bytes;
    CHECK((lacking >= 0 && lacking <= (alive < 1000 ? 0 : CountingAllocator::peak / 64)));
  }
}

struct Noises : torch::data::datasets::Dataset<Noises> {
  torch::data::Example<> get(size_t /*index*/) override {
    return {torch::randn({16}), torch::zeros({1})};
  }
  c10::optional<size_t> size() const override { return 400; }
};

TEST_CASE("A batch that a DataLoader's worker has made is counted, and freed") {
  Trainer net;
  MemoryTracer tracer;
  std::vector<at::Tensor> kept;
  {
    const auto loader =
        torch::data::make_data_loader(Noises().map(torch::data::transforms::Stack<>()),
                                      torch::data::DataLoaderOptions(10).workers(2));
    for (const auto& batch : *loader) kept.push_back(batch.data), tracer.mark();
  }
  CHECK(tracer.report().live_bytes == 400 * 16 * 4);
  kept.clear();
  CHECK(tracer.report().live_bytes == 0);
}

TEST_CASE(
    "Borrowed and older memory is shown apart, and a growing process is not blamed on tensors") {
  std::vector<float> values(1000);
  const at::Tensor older = torch::ones({500});
  MemoryTracer tracer;
  const at::Tensor borrowed = at::from_blob(values.data(), {1000});
  std::vector<std::string> texts;
  for (int step = 0; step < 16; ++step) {
    borrowed.sum().add(older.sum());
    texts.emplace_back(2 << 20, 'x');
    texts.back().reserve(40 << 20);  // The allocator then maps new pages, whatever it has in stock.
    tracer.mark();
  }
  const MemoryReport report = tracer.report();
  CAPTURE(report);
  REQUIRE((report.live_bytes == 0 && report.uncounted_rows.size() == 2));
  CHECK((report.uncounted_rows[0].origin == MemoryReport::Row::Origin::Borrowed &&
         report.uncounted_rows[0].bytes == 4000));
  CHECK((report.uncounted_rows[1].origin == MemoryReport::Row::Origin::Outside &&
         report.uncounted_rows[1].bytes == 2000));
  CHECK((!report && report.verdict == MemoryVerdict::ProcessGrowing &&
         report.process_growth > (1 << 20)));
  CHECK_THAT(to_string(report),
             StartsWith("the process grows by ") && ContainsSubstring("(borrowed)"));
}

TEST_CASE("The memory of a device is followed with no read and no operator") {
  const at::Tensor x = on_fake_device(torch::ones({100}));
  const int64_t before = fake_device().allocated;
  MemoryTracer tracer;
  std::vector<at::Tensor> kept;
  for (int step = 0; step < 10; ++step) kept.push_back(LEAKS(x.neg())), tracer.mark();
  const int64_t operators = fake_device().operators;
  const MemoryReport report = tracer.report();
  check_leak(report, 400, {});
  CHECK((report.rows[0].device == kFake.str() &&
         report.live_bytes == fake_device().allocated - before));
  CHECK((fake_device().operators == operators && operators == 10 && fake_device().host_reads == 0));
}

TEST_CASE("Without marks, a step is a pass, or all the passes up to a backward pass") {
  Trainer net;
  for (const bool trains : {false, true}) {
    const MemoryTracer tracer;
    std::vector<at::Tensor> kept;
    for (int step = 0; step < 10; ++step) {
      const torch::AutoGradMode mode(trains);
      at::Tensor x = torch::ones({2, 16});
      for (int turn = 0; turn < (trains ? 6 : 1); ++turn) x = net.model->forward(x).repeat({1, 4});
      if (trains) x.sum().backward();
      kept.push_back(LEAKS(torch::ones({100})));
    }
    CHECK(tracer.report().steps == 9);
    check_leak(tracer.report(), 400, {});
  }
}

TEST_CASE("A MemoryTracer changes no result, beside the other tracers and a profiler's callback") {
  const auto trained = [](bool is_traced) {
    torch::manual_seed(1);
    Trainer net;
    static std::atomic<int> events;
    events = 0;
    const auto handle =
        at::addGlobalCallback(at::RecordFunctionCallback([](const at::RecordFunction& /*record*/) {
          ++events;
          return std::unique_ptr<at::ObserverContext>();
        }));
    std::optional<MemoryTracer> memory;
    std::optional<NanTracer> nans;
    std::optional<LayerTracer> layers;
    if (is_traced) memory.emplace(net.model);
    for (int step = 0; step < 3; ++step) net.step();
    const int counted = events;
    at::removeCallback(handle);
    if (is_traced) nans.emplace(), layers.emplace(net.model);
    for (int step = 0; step < 8; ++step) net.step();
    CHECK((!is_traced || (has_steady_tensors(memory->report()) && !nans->first() &&
                          layers->report().has_gradients)));
    return std::pair(hash(net.model->parameters()[0]), counted);
  };
  CHECK(trained(true) == trained(false));
  CHECK_THAT(error_of([] { MemoryTracer().save_snapshot("/no/such/folder/x"); }),
             ContainsSubstring(
                 "lovely::MemoryTracer::save_snapshot: could not write \"/no/such/folder/x\""));
  CHECK_THAT(to_string(MemoryTracer().report()), StartsWith("no verdict: no operator"));
}

TEST_CASE(
    "describe and graph give the bytes that a graph keeps alive, as an allocator counts them") {
  const CountingAllocator allocator;
  nn::Sequential model(nn::Conv2d(1, 4, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Dropout(0.5),
                       nn::Flatten(), nn::Linear(36, 2));
  const int64_t before = CountingAllocator::live;
  at::Tensor loss = model->forward(torch::randn({5, 1, 8, 8}));
  loss.narrow(1, 0, 1).mul_(torch::rand({5, 1}));
  loss = loss.exp().sum();
  const GraphMemory memory = describe(loss).graph.value();
  CHECK(static_cast<int64_t>(memory.saved_bytes) == CountingAllocator::live - before - 4);
  CHECK((memory.unread_nodes == 0 && graph(loss).memory.value().saved_bytes == memory.saved_bytes));
  CHECK_THAT(to_string(describe(loss)), ContainsSubstring("KiB of saved tensors, in "));
  loss.backward();
  const GraphMemory after = describe(loss).graph.value();
  CHECK((after.saved_bytes == 0 && after.unread_nodes == 0 && after.nodes == memory.nodes));
  CHECK(!describe(model->parameters()[0]).graph);

  const at::Tensor changed = torch::ones({100}, at::requires_grad()).exp().mul_(2);
  CHECK_THAT(to_string(describe(changed)), ContainsSubstring("at least "));
}

TEST_CASE("A Watch has one event for a graph that grows, and none for longer and longer inputs") {
  const at::Tensor weight = torch::ones({100}, at::requires_grad());
  Watch watch;
  at::Tensor total = torch::zeros({});
  for (int step = 0; step < 60; ++step) {
    at::Tensor longer = weight;
    for (int turn = 0; turn <= step; ++turn) longer = longer.abs();
    watch.add(step, "longer", longer);
    total = total + weight.exp().mean();
    watch.add(step, "total", total);
  }
  std::vector<WatchEvent> events = watch.events();
  REQUIRE(!events.empty());
  CAPTURE(watch);
  const auto is_growth = [](const WatchEvent& event) {
    return event.kind == WatchEvent::Kind::GraphGrows;
  };
  REQUIRE(std::count_if(events.begin(), events.end(), is_growth) == 1);
  const WatchEvent event = *std::find_if(events.begin(), events.end(), is_growth);
  CHECK((event.name == "total" && event.step == 0 && event.others.empty()));
  CHECK_THAT(event.message, ContainsSubstring("8.20 KiB of saved tensors, in 63 nodes"));
}

}  // namespace
}  // namespace lovely::test
