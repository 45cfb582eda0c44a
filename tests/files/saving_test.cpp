// What save keeps, what it refuses, and what it does to the file that was there.
#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "files/folder.hpp"

namespace lovely::test {
namespace {

/// Returns its status as `waitpid` gives it.
int in_a_child(const std::function<void()>& run) {
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) _exit(error_of(run) == "no error" ? 0 : 1);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

struct stat status_of(const fs::path& path) {
  struct stat status {};
  stat(path.c_str(), &status);
  return status;
}

TEST_CASE("Numbers and strings come back from a file with their types") {
  const Folder folder;
  const std::tuple saved{at::ones({2}),
                         3,
                         3.0,
                         "3",
                         true,
                         std::optional<int>(),
                         -kInf,
                         c10::complex<double>(0, 0.1),
                         std::vector{INT64_MIN, INT64_MAX},
                         fs::path("a/b")};
  lovely::save(saved, folder / "a");
  lovely::save(load(folder / "a"), folder / "a");
  const TensorFile file = load(folder / "a");
  CHECK_THAT(
      to_json(file),
      ContainsSubstring(
          R"({"1":3,"2":3.0,"3":"3","4":true,"5":null,"6":"-inf","7":[0.0,0.1],)"
          R"("8.0":-9223372036854775808,"8.1":9223372036854775807,"9":"a/b","format":"pt"})"));
  CHECK((file.metadata.at("1").isInt() && file.metadata.at("2").isDouble() &&
         file.metadata.at("6").isDouble()));
  CHECK(compare(saved, file).compared_values == 9);
  CHECK(compare(saved, file).not_compared.empty());

  Random random(75);
  std::vector<double> floats = sample<double>(9, 2000, random);
  lovely::save(std::tuple{floats}, folder / "b");
  CHECK(compare(std::tuple{floats}, load(folder / "b"), {0, 0, true}).compared_values == 2000);
  CHECK(compare(std::tuple{floats}, load(folder / "b"), {0, 0, true}));
}

TEST_CASE("Two files that differ in a number are not close, but a model has no need of it") {
  const Folder folder;
  const auto model = small_model();
  lovely::save(model, folder / "model");
  TensorFile file = load(folder / "model");
  for (const int epoch : {3, 4}) {
    file.metadata["epoch"] = epoch;
    lovely::save(file, folder / std::to_string(epoch));
  }
  CHECK_THAT(to_string(compare(load(folder / "3"), load(folder / "4"))),
             StartsWith("epoch: not close: it is 3, not 4\n"));
  const ContainerComparison result = compare(model, load(folder / "4"));
  CHECK((result && result.not_compared.size() == 1 && result.not_compared[0].name == "epoch"));
  file.skipped.push_back({"seed", "bytes"});
  CHECK(compare(file, file).unchecked == std::vector<std::string>{"seed"});
  CHECK((!compare(model, file) && compare(model, file, {{}, {}, false, true, true})));
}

TEST_CASE("An optimizer's moments are not loaded without its steps") {
  const Folder folder;
  const at::Tensor weight = at::ones({2}).requires_grad_();
  weight.mutable_grad() = at::ones({2});
  torch::optim::Adam adam({weight});
  adam.step();
  lovely::save(adam, folder / "adam");
  load_into(adam, load(folder / "adam"));
  adam.step();
  CHECK_THAT(error_of([&] { load_into(adam, load(folder / "adam")); }),
             ContainsSubstring("\"state.0.step\" is 2, not 1"));
}

TEST_CASE("load_into passes over no number that differs, and no part of a tensor") {
  const Folder folder;
  const at::Tensor t = at::ones({2});
  lovely::save(std::tuple{t, 7, std::vector{1, 2}}, folder / "a");
  TensorFile file = load(folder / "a");
  CHECK_THAT(
      error_of([&] {
        load_into(std::tuple{t, 0, std::vector<int>()}, file);
      }),
      ContainsSubstring("\"1\" is 0, not 7") && ContainsSubstring("extra in the file: \"2.0\""));
  load_into(std::tuple{t}, file);
  file.skipped.push_back({"0", "the rest of a DTensor"});
  CHECK_THAT(error_of([&] {
               load_into(std::tuple{t}, file, {true, true});
             }),
             EndsWith("(the rest of a DTensor)"));
}

TEST_CASE("save refuses what load would, and what would fill the disk") {
  const Folder folder;
  const auto error = [&](const auto& value, const char* name = "a") {
    return error_of([&] { lovely::save(value, folder / name); });
  };
  const at::Tensor one = at::ones({1});
  CHECK_THAT(error(Named{{std::string(70000, 'x'), one}}), EndsWith("has 70000"));
  CHECK_THAT(error(one.view(std::vector<int64_t>(130, 1))),
             EndsWith("128 dimensions, but the tensor has 130"));
  const at::Tensor sparse = at::sparse_coo_tensor(at::zeros({2, 1}, at::kLong), one, {8000, 8000});
  CHECK_THAT(error(sparse), ContainsSubstring("would grow from 20 to 256000000 bytes"));
  CHECK_THAT(error(std::vector(9, one.expand({1 << 21}))), ContainsSubstring("\"8\" would grow"));
  CHECK_THAT(error(std::tuple{one, "\xff"}), ContainsSubstring("each string must be UTF-8"));
  CHECK_THAT(error(std::tuple{one, 3}, "a.npy"), EndsWith("but got the value \"1\""));
  CHECK_THAT(error(std::tuple{std::vector<char>(2000000)}),
             ContainsSubstring("make a tensor of them"));
  CHECK(fs::is_empty(folder / ""));
  CHECK(error(Named{{std::string(65536, 'x'), one.view(std::vector<int64_t>(128, 1))}}) ==
        "no error");
  CHECK(load(folder / "a").size() == 1);
}

TEST_CASE("A file keeps its owner, its group and its mode, but not setuid") {
  if (geteuid() != 0) SKIP("only root can make files of other users");
  const Folder folder;
  const fs::path path = folder.with("a", "old");
  const at::Tensor t = at::ones({1});
  fs::permissions(folder / "", fs::perms::all);
  const auto saved_by = [&](uid_t user, gid_t group, mode_t mode) {
    REQUIRE((chown(path.c_str(), 1001, 2001) == 0 && chmod(path.c_str(), mode) == 0));
    CHECK(in_a_child([&] {
            TORCH_CHECK(setgroups(1, &group) == 0 && setgid(user) == 0 && setuid(user) == 0);
            lovely::save(t, path);
          }) == 0);
    const struct stat now = status_of(path);
    return fmt::format("{}:{} {:o}", now.st_uid, now.st_gid, now.st_mode & 07777U);
  };
  CHECK(saved_by(0, 0, 06750) == "1001:2001 750");
  CHECK(saved_by(1002, 2001, 06770) == "1002:2001 770");
  CHECK(saved_by(1001, 2002, 0660) == "1001:1001 600");
}

TEST_CASE("Saving to a redirected standard output adds to it") {
  const Folder folder;
  const at::Tensor t = at::ones({1});
  lovely::save(t, folder / "a");
  for (const char* name : {"/dev/stdout", "/dev/fd/1"}) {
    const fs::path log = folder.with("my.log", "earlier\n");
    CHECK(in_a_child([&] {
            dup2(open(log.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
            std::printf("before\n");
            lovely::save(t, name);
            std::printf("after\n");
            std::fflush(stdout);
          }) == 0);
    CHECK(bytes_in(log) == "earlier\nbefore\n" + bytes_in(folder / "a") + "after\n");
  }
}

TEST_CASE("A program that is killed while it saves leaves nothing behind") {
  const Folder folder;
  const fs::path path = folder.with("a", "old");
#if defined(O_TMPFILE)
  const int unnamed = open((folder / "").c_str(), O_TMPFILE | O_WRONLY, 0600);
#else
  const int unnamed = -1;
#endif
  if (close(unnamed) != 0) SKIP("this file system has no files without a name");
  const std::vector value{at::ones({100000}), on_fake_device(at::ones({5000}))};
  const int status = in_a_child([&] {
    std::signal(SIGTERM, SIG_DFL);
    fake_device().after_read = [] { std::raise(SIGTERM); };
    lovely::save(value, path);
  });
  CHECK((WIFSIGNALED(status) && bytes_in(path) == "old"));
  CHECK(std::distance(fs::directory_iterator(folder / ""), {}) == 1);
}

}  // namespace
}  // namespace lovely::test
