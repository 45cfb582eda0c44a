// load, load_into and save, on files that C++ can write.
#include <sys/resource.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/script.h>

#include <csignal>

#include "files/folder.hpp"

namespace lovely::test {
namespace {

TEST_CASE("What save writes, load gives back in order, for any dtype, view and device") {
  const Folder folder;
  Random random(71);
  Named saved;
  for (const at::ScalarType dtype : real_dtypes()) {
    for (const bool on_device : {false, true}) {
      const at::Tensor t =
          random_view(sample_tensor(dtype, 9, awkward_length(random), random), random);
      saved.insert(std::to_string(random()) + "\"\\\n\u00e9", on_device ? on_fake_device(t) : t);
    }
  }
  saved.insert("empty", at::ones({0, 3}));
  saved.insert("conjugate", at::randn({}, at::kComplexFloat).conj());
  lovely::save(saved, folder / "all.safetensors");
  const TensorFile file = load(folder / "all.safetensors");
  REQUIRE(file.size() == saved.size());
  auto next = file.begin();
  for (const auto& item : saved) {
    CHECK((next->first == item.key() && hash(next->second) == hash(item.value())));
    CHECK(reinterpret_cast<uintptr_t>(next->second.data_ptr()) % next->second.itemsize() == 0);
    ++next;
  }
  CHECK(file.metadata.size() == 1);
}

TEST_CASE("A loaded tensor outlives its file, and never changes it") {
  const Folder folder;
  for (const char* name : {"one.safetensors", "one.npy"}) {
    lovely::save(at::arange(6).view({2, 3}).t(), folder / name);
    const std::string before = bytes_in(folder / name);
    at::Tensor t = load(folder / name).at("");
    CHECK(to_vector<int>(t.add_(1)) == std::vector{1, 4, 2, 5, 3, 6});
    CHECK(bytes_in(folder / name) == before);
    lovely::save(t, folder / name);
    fs::remove(folder / name);
    CHECK(t.resize_({1000})[5].item<int>() == 6);
  }
}

TEST_CASE("load opens what LibTorch itself writes") {
  const Folder folder;
  const auto path = (folder / "saved").string();
  const auto model = small_model();
  torch::save(model, path);
  CHECK(compare(load(path), model));
  torch::save(at::arange(3), path);
  CHECK_THAT(load(path).at("0"), IsCloseTo(at::arange(3)));

  c10::Dict<std::string, c10::List<at::Tensor>> dict;
  dict.insert("list", c10::List<at::Tensor>(
                          {at::eye(2), at::eye(3).to_sparse(), at::eye(3).to_sparse_csr()}));
  const std::vector<char> pickled =
      torch::pickle_save(c10::ivalue::Tuple::create({dict, 7, c10::List<int64_t>({4})}));
  const TensorFile nest = load(folder.with("pickled", {pickled.begin(), pickled.end()}));
  CHECK(compare(nest.under("0"), dict).compared == 3);
  CHECK(compare(nest.under("0."), dict));
  CHECK(to_string(nest) ==
        "0.list.0  [2, 2] float32\n0.list.1  [3, 3] float32\n0.list.2  [3, 3] float32\n1 = 7\n2.0 "
        "= 4\n3 tensors, 2 plain values, 0 skipped");
  CHECK_THAT(to_json(nest),
             EndsWith(R"("dtype":"float32"}],"metadata":{"1":7,"2.0":4},"skipped":[]})"));
  CHECK(fmt::format("{}", nest) == to_string(nest));
  CHECK(collect_floating_point_dtypes(cast_to_device(nest.under("0"), at::kCPU, at::kDouble)) ==
        std::unordered_set{at::kDouble});
  CHECK_THAT(error_of([&] { nest.at("list.1"); }),
             EndsWith("but got \"list.1\"; there is \"0.list.1\""));
  CHECK_THAT(error_of([&] { nest.at("1"); }), EndsWith("it is in the metadata"));
  CHECK_THAT(error_of([&] { (void)nest.under("model"); }),
             EndsWith("but got \"model.\"; the first name is \"0.list.0\""));

  torch::jit::Module script("Scale");
  script.register_attribute("training", c10::BoolType::get(), false);
  script.register_parameter("weight", at::arange(3.0), false);
  script.define("def forward(self, x):\n  return x * self.weight\n");
  torch::jit::freeze(script).save(path);
  CHECK_THAT(load(path).at("constants.0"), IsCloseTo(at::arange(3.0)));
}

TEST_CASE("Every cut of a file is refused") {
  const Folder folder;
  lovely::save(small_model(), folder / "model.safetensors");
  lovely::save(at::ones({9}), folder / "array.npy");
  torch::save(at::ones({9}), (folder / "archive.pt").string());
  for (const char* name : {"model.safetensors", "array.npy", "archive.pt"}) {
    const std::string whole = bytes_in(folder / name);
    for (size_t size = 0; size < whole.size(); size += 1 + size / 40)
      CHECK_THAT(folder.refusal(whole.substr(0, size)), !StartsWith("unexpected"));
    CHECK_THAT(folder.refusal(whole.substr(0, whole.size() - 4)), ContainsSubstring("cut short"));
  }
}

TEST_CASE("A foreign or unsound file is refused with its cause") {
  const Folder folder;
  CHECK(folder.refusal("") == "it is empty");
  CHECK_THAT(folder.refusal("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
             StartsWith("it is a Git LFS pointer"));
  CHECK(folder.refusal("a,b\n1,2\n") ==
        "it is not a file of safetensors, torch.save, torch.export, TorchScript or NumPy");
  CHECK(folder.refusal(R"({"n_layer": {}})") == "it is JSON, but has no weight_map of shards");
  CHECK_THAT(error_of([&] { (void)load(folder / "absent"); }),
             EndsWith("absent\": No such file or directory"));
  CHECK_THAT(error_of([&] { (void)load("/dev/zero"); }), EndsWith("it is not a regular file"));
  CHECK_THAT(error_of([&] { (void)load(folder / ""); }),
             ContainsSubstring("it is a folder without"));

  const auto one = [&](const std::string& fields, size_t bytes) {
    return folder.refusal(safetensors_with(R"({"a":{"dtype":"F32",)" + fields + "}}", bytes));
  };
  CHECK_THAT(one(R"("shape":[3],"data_offsets":[0,8])", 8), EndsWith("does not fit its 8 bytes"));
  CHECK_THAT(one(R"("shape":[1],"data_offsets":[4,8])", 8),
             StartsWith("its tensors overlap or leave a gap"));
  CHECK_THAT(one(R"("shape":[-1],"data_offsets":[0,8])", 8),
             StartsWith("its header has no sound shape"));
  CHECK_THAT(one(R"("shape":[4611686018427387904,4],"data_offsets":[0,0])", 0),
             ContainsSubstring("impossible shape"));
  CHECK(one(R"("shape":[1],"data_offsets":[0,4])", 8) == "it has bytes after its last tensor");
  CHECK_THAT(folder.refusal(std::string(8, '\xff') + "{}"), EndsWith("the limit is 100000000"));

  // This header leaves the data misaligned, as early versions of the format did.
  const TensorFile odd = load(folder.with(
      "odd",
      safetensors_with(
          R"({"a":{"dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3]},"b":{"dtype":"F64","shape":[],"data_offsets":[3,11]}} )",
          11)));
  CHECK((odd.at("b").item<double>() == 0 &&
         reinterpret_cast<uintptr_t>(odd.at("b").data_ptr()) % 8 == 0));
  CHECK_THAT(to_string(table(odd)),
             ContainsSubstring("not shown: a (a tensor of the dtype \"F6_E2M3\""));
}

TEST_CASE("A sharded model opens by its index or its folder") {
  const Folder folder;
  lovely::save(Named{{"z", at::ones({1})}, {"a", at::ones({2})}},
               folder / "m-00001-of-00002.safetensors");
  CHECK_THAT(error_of([&] { (void)load(folder / ""); }), EndsWith("but no index"));
  const std::string map =
      R"({"weight_map":{"a":"m-00001-of-00002.safetensors","z":"m-00001-of-00002.safetensors","b":"m-00002-of-00002.safetensors"}})";
  const fs::path index = folder.with("m.safetensors.index.json", "\xef\xbb\xbf\r\n" + map);
  CHECK_THAT(
      error_of([&] { (void)load(index); }),
      EndsWith(
          "its shard \"m-00002-of-00002.safetensors\" cannot be read: No such file or directory"));
  lovely::save(Named{{"c", at::ones({3})}}, folder / "m-00002-of-00002.safetensors");
  CHECK_THAT(error_of([&] { (void)load(index); }), EndsWith("lacks \"b\""));
  lovely::save(Named{{"b", at::ones({3})}}, folder / "m-00002-of-00002.safetensors");
  CHECK((names_of(load(index)) == "z a b " && names_of(load(folder / "")) == "z a b "));
  CHECK_THAT(folder.refusal(R"({"weight_map":{"a":"../x"}})"), EndsWith("lies outside its folder"));
}

TEST_CASE("load_into copies by name, and materialises meta tensors") {
  const Folder folder;
  auto trained = small_model();
  trained->forward(at::randn({4, 2}));
  lovely::save(trained, folder / "model.safetensors");
  const TensorFile file = load(folder / "model.safetensors");

  auto wide = small_model();
  wide[0]->to(at::kDouble);
  load_into(wide, file);
  CHECK((compare(wide, trained, {0, 0, false, false}) &&
         wide->parameters()[0].scalar_type() == at::kDouble));

  const Named hollow{{"weight", at::empty({3, 2}, at::kMeta).requires_grad_()},
                     {"bias", at::empty({3}, at::kMeta)}};
  load_into(hollow, file.under("0"));
  CHECK((compare(hollow, file.under("0")) && hollow["weight"].requires_grad() &&
         !hollow["bias"].is_alias_of(file.at("0.bias"))));

  const at::Tensor shared = on_fake_device(at::zeros({3}));
  load_into(Named{{"head", shared}, {"bias", shared}}, file.under("0"), {false, true});
  CHECK_THAT(shared, IsCloseTo(file.at("0.bias")));
}

TEST_CASE("load_into reports all that is wrong at once, and changes nothing") {
  const Folder folder;
  const auto model = small_model();
  const uint64_t before = hash(model->parameters()[1]);
  lovely::save(Named{{"0.bias", at::ones({3})},
                     {"0.weight", at::ones({2, 3})},
                     {"1.num_batches_tracked", at::ones({})},
                     {"more", at::ones({1})}},
               folder / "wrong");
  CHECK(error_of([&] { load_into(model, load(folder / "wrong")); }) ==
        "lovely::load_into: the file must fit the module, which was left as it is:\n"
        "  missing from the file: \"1.weight\", \"1.bias\", \"1.running_mean\", \"1.running_var\"\n"
        "  extra in the file: \"more\"\n"
        "  misshapen: \"0.weight\" is [2, 3] in the file, not [3, 2]: it may be the transpose, "
        "\"1.num_batches_tracked\" is float32 in the file, which does not fit int64");
  CHECK(hash(model->parameters()[1]) == before);

  lovely::save(std::map<std::string, torch::nn::Sequential>{{"module", model}}, folder / "wrapped");
  const TensorFile wrapped = load(folder / "wrapped");
  CHECK_THAT(error_of([&] {
               load_into(model, wrapped, {true, true});
             }),
             EndsWith("try file.under(\"module.\")"));
  CHECK(compare(model, wrapped).hint ==
        "7 keys would match but for a prefix: \"\" in actual, and \"module.\" in expected");
}

TEST_CASE("compare hints at a transpose, and can ignore keys") {
  const at::Tensor square = at::arange(9.0).view({3, 3});
  CHECK_THAT(to_string(compare(square.t(), square)),
             ContainsSubstring("\n  hint: actual is the transpose of expected\n"));
  CHECK(compare(square.narrow(0, 0, 2).t(), square.narrow(0, 0, 2)).hint != kNone);
  CHECK((compare(square + 1, square).hint == kNone &&
         compare(at::ones({2, 3}), at::zeros({3, 2})).hint == kNone));

  const Named ours{{"a", square}, {"b", square}};
  const Named theirs{{"a", square}, {"c", square}};
  CHECK((!compare(ours, theirs, {{}, {}, false, true, true, false}) &&
         !compare(ours, theirs, {{}, {}, false, true, false, true})));
  const Tolerance lenient{{}, {}, false, true, true, true};
  CHECK_THAT(to_string(compare(ours, theirs, lenient)),
             StartsWith("not compared: c (missing, and ignored), b (extra, and ignored)\nclose"));
  CHECK(!compare(ours, Named{{"c", square}}, lenient));
}

TEST_CASE("A save that fails leaves the old file whole") {
  const Folder folder;
  const fs::path path = folder.with("kept.safetensors", "old");
  const auto error = [&](const auto& value) {
    return error_of([&] { lovely::save(value, path); });
  };
  CHECK_THAT(error(Named{{"w", at::ones({1}, at::kMeta)}}), EndsWith("but \"w\" is meta"));
  CHECK_THAT(error(at::Tensor()), EndsWith("but the tensor is undefined"));
  CHECK_THAT(error(at::ones({1}, at::kComplexDouble)),
             EndsWith("safetensors has, but the tensor is complex128"));
  CHECK_THAT(error(std::multimap<int, at::Tensor>{{1, at::ones({1})}, {1, at::ones({1})}}),
             ContainsSubstring("unique"));
  CHECK_THAT(
      error(std::tuple{at::ones({1}), &folder}),
      StartsWith(
          "lovely::save: it must see all of the value, but cannot at \"1\": cannot look into"));
  CHECK_THAT(error_of([&] { lovely::save(small_model(), folder / "model.npy"); }),
             EndsWith("but got 7 tensors"));
  CHECK_THAT(error_of([&] { lovely::save(small_model(), folder / "model.pt"); }),
             ContainsSubstring("must not name another format"));

  const at::Tensor there = on_fake_device(at::ones({100000}));
  fake_device().sticky_error = "the device is lost";
  CHECK_THAT(error(there), EndsWith("the device is lost"));
  fake_device().sticky_error.clear();

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string full = error(there);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(full, EndsWith("File too large"));
  CHECK(bytes_in(path) == "old");
  CHECK(std::distance(fs::directory_iterator(folder / ""), {}) == 1);
}

TEST_CASE("A loaded tensor takes part in autograd") {
  const Folder folder;
  lovely::save(at::full({2}, 3.0), folder / "x.npy");
  const at::Tensor x = load(folder / "x.npy").at("").requires_grad_();
  x.square().sum().backward();
  CHECK(to_vector<double>(x.grad()) == std::vector{6.0, 6.0});
}

TEST_CASE("load_into loses no value") {
  TensorFile file;
  file.insert(file.end(), {"a", at::full({2}, 300, at::kLong)});
  file.insert(file.end(), {"b", at::full({2}, 1, at::kLong)});
  const at::Tensor narrow = at::zeros({2}, at::kChar);
  CHECK_THAT(error_of([&] {
               load_into(Named{{"a", narrow}}, file, {false, true});
             }),
             EndsWith("do not fit int8"));
  const at::Tensor tied = at::zeros({2});
  CHECK_THAT(error_of([&] {
               load_into(Named{{"a", tied}, {"b", tied}}, file);
             }),
             EndsWith("but differs from it in the file"));
  load_into(Named{{"a", file.at("b")}, {"b", file.at("a")}}, file);
  CHECK((file.at("a")[0].item<int>() == 1 && file.at("b")[0].item<int>() == 300));
  file.skipped.push_back({"c", "bytes"});
  CHECK_THAT(error_of([&] {
               load_into(Named{{"a", tied}, {"b", at::zeros({2})}}, file);
             }),
             EndsWith("skipped in the file: \"c\" (bytes)"));
}

}  // namespace
}  // namespace lovely::test
