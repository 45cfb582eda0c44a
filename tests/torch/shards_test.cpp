// summarize_shards over threads. tests/python/test_shards.py uses real Gloo processes.
#include <condition_variable>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "lovely/shards.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

/// What each rank has sent, in each round.
struct Mailbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, std::map<int, at::Tensor>> rounds;
};

class ThreadBackend : public c10d::Backend {
 public:
  ThreadBackend(int rank, int size, Mailbox& mailbox) : Backend(rank, size), mailbox_(mailbox) {}

  const std::string getBackendName() const override { return "threads"; }

  c10::intrusive_ptr<c10d::Work> allgather(
      std::vector<std::vector<at::Tensor>>& all, std::vector<at::Tensor>& own,
      const c10d::AllgatherOptions& /*options*/ = {}) override {
    struct Done : c10d::Work {
      bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
    };
    std::unique_lock<std::mutex> lock(mailbox_.mutex);
    auto& sent = mailbox_.rounds[round_++];
    sent[getRank()] = own[0];
    mailbox_.changed.notify_all();
    mailbox_.changed.wait(lock, [&] { return sent.size() == all[0].size(); });
    for (const auto& [rank, t] : sent) all[0][static_cast<size_t>(rank)].copy_(t);
    return c10::make_intrusive<Done>();
  }

 private:
  Mailbox& mailbox_;
  int round_ = 0;
};

ShardSummary across(const std::vector<at::Tensor>& shards) {
  Mailbox mailbox;
  std::vector<ShardSummary> results(shards.size());
  std::vector<std::thread> threads(shards.size());
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    threads[rank] = std::thread([&, rank] {
      const auto group = c10::make_intrusive<ThreadBackend>(
          static_cast<int>(rank), static_cast<int>(shards.size()), mailbox);
      results[rank] = summarize_shards(shards[rank], group);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const ShardSummary& result : results) CHECK(to_json(result) == to_json(results[0]));
  CHECK(mailbox.rounds.size() <= 2);
  CHECK(mailbox.rounds[0][0].nbytes() < 1024);
  return results[0];
}

TEST_CASE("Uneven shards give the statistics of the whole") {
  Random random(51);
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kLong, at::kByte}) {
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const at::Tensor t = sample_tensor(dtype, recipe, 1 + pick(random, 9000), random);
      const auto cut = static_cast<int64_t>(pick(random, static_cast<size_t>(t.numel())));
      CAPTURE(dtype, recipe);
      CHECK(differences(across(t.tensor_split({cut / 2, cut, cut})), t) == kNone);
    }
  }
}

TEST_CASE("The line of shards is that of their concatenation, with the bad ranks") {
  const at::Tensor t = torch::tensor({{1.0, kNan}, {2.0, 3.0}, {kNan, -kInf}});
  const ShardSummary whole =
      across({t.slice(0, 0, 1), at::Tensor(), t.slice(0, 1), at::empty({0})});
  CHECK(
      to_string(whole) ==
      "tensor[3, 2] n=6 x∈[1.000, 3.000] μ=2.000 σ=1.000 -Inf! NaN! [[1.000, nan], [2.000, 3.000], "
      "[nan, -inf]] (Inf on rank 2) (NaN on ranks 0, 2)");
  CHECK_THAT(to_json(whole), EndsWith(R"(,"ranks":4,"nan_ranks":[0,2],"inf_ranks":[2]})"));
  CHECK(to_string(across({at::zeros({2, 3}), at::zeros({7})})) == "tensor[13] all_zeros");
  CHECK(to_string(across({at::zeros({0, 3}), at::zeros({0, 3})})) == "tensor[0, 3] n=0 empty");
  CHECK(to_string(across({at::Tensor()})) == "tensor undefined");
}

TEST_CASE("Every rank learns of a shard that does not fit") {
  const at::Tensor good = at::arange(100.0);
  const at::Tensor freed = at::ones({4});
  freed.storage().set_nbytes(0);
  CHECK(to_string(across({good, freed})) ==
        "tensor[104] unreadable: rank 1: storage holds 0 of 16 bytes");
  CHECK(across({good, good, good.to(at::kHalf)}).reason ==
        "rank 0 has float32, but rank 2 has float16");
  CHECK(across({good.to(at::kMeta), good}).reason == "rank 0: a meta tensor has no data");
  CHECK(error_of([&] { (void)summarize_shards(good, c10::intrusive_ptr<c10d::ProcessGroup>()); }) ==
        "lovely::summarize_shards: the process group must exist, but got null");
}

TEST_CASE("A JsonFormatter keeps the ranks of a ShardSummary") {
  ShardSummary whole{
      summarize(at::ones({2}), options_with(&Options::formatter, JsonFormatter{})), 4, {3}, {}};
  CHECK_THAT(to_string(whole), EndsWith(R"("ranks":4,"nan_ranks":[3],"inf_ranks":[]})"));
}

}  // namespace
}  // namespace lovely::test
