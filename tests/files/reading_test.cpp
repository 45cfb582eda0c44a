// When the data of a file is read, who owns it then, and what happens if the file changes.
#include <sys/resource.h>

#include <thread>

#include "files/folder.hpp"
#include "lovely/divergence.hpp"

namespace lovely::test {
namespace {

const std::string kChanged = "the file has changed since it was opened";

/// As `torch.save` writes it, with any views and ties.
std::string pickled(const Named& tensors) {
  c10::Dict<std::string, at::Tensor> dict;
  for (const auto& item : tensors) dict.insert(item.key(), item.value());
  const std::vector<char> bytes = torch::pickle_save(dict);
  return {bytes.begin(), bytes.end()};
}

void write_in_place(const fs::path& path, const std::string& bytes) {
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary) << bytes;
}

TEST_CASE("A tensor from a file can be saved over that file") {
  const Folder folder;
  const std::string path = folder / "a.pt";
  const at::Tensor original = at::randn({100000});
  torch::save(original, path);
  const at::Tensor t = load(path).at("0");
  torch::save(t, path);
  CHECK(load(path).at("0").equal(original));
  torch::save(-original, path);
  CHECK(t.equal(original));
  fs::resize_file(path, 0);
  CHECK(t.equal(original));
}

TEST_CASE(
    "A file that is overwritten after load gives an error, and one that is replaced its old "
    "values") {
  const Folder folder;
  const Named old{{"a", at::ones({5000})}, {"b", at::ones({5000})}};
  const Named other{{"a", at::zeros({5000})}, {"b", at::zeros({5000})}};
  const fs::path path = folder / "a.safetensors";
  lovely::save(other, path);
  const std::string other_bytes = bytes_in(path);
  lovely::save(old, path);
  TensorFile file = load(path);
  file.at("a");
  const auto written = fs::last_write_time(path);
  write_in_place(path, other_bytes);
  fs::last_write_time(path, written);
  CHECK(file.at("a").equal(old["a"]));
  CHECK(error_of([&] { file.at("b"); }) ==
        c10::str("lovely::load: cannot read \"b\" of ", path, ": ", kChanged));
  CHECK(table(file).rows.at(1).summary.reason == kChanged);
  CHECK_THAT(to_string(compare(file, other)), ContainsSubstring(kChanged));
  CHECK(!divergence(other, file));
  CHECK_THAT(error_of([&] { lovely::save(file, folder / "copy"); }),
             ContainsSubstring("\"b\"") && EndsWith(kChanged));
  CHECK_THAT(error_of([&] { load_into(other, file); }),
             ContainsSubstring("left as it is") && ContainsSubstring(kChanged));
  CHECK(other["a"].sum().item<int>() == 0);

  lovely::save(old, path);
  file = load(path);
  lovely::save(other, path);
  CHECK(file.at("a").equal(old["a"]));
  fs::remove(path);
  CHECK(file.at("b").equal(old["b"]));
}

TEST_CASE("Whenever a file is overwritten, cut or deleted, a value is the old one or an error") {
  const Folder folder;
  at::manual_seed(1);
  const auto tensors = [] {
    return Named{
        {"small", at::rand({7})}, {"large", at::rand({1100, 2000})}, {"last", at::rand({3000})}};
  };
  const std::array<Named, 2> versions{tensors(), tensors()};
  const Named& old = versions[0];
  std::array<std::array<std::string, 2>, 2> bytes;
  for (size_t i = 0; i < 2; ++i) {
    lovely::save(versions[i], folder / "file");
    bytes[i] = {bytes_in(folder / "file"), pickled(versions[i])};
  }
  const Table old_table = table(old);
  const auto is_changed = [](const std::string& text) {
    return text.find(kChanged) != std::string::npos;
  };
  const std::vector<std::function<bool(const TensorFile&)>> uses{
      [&](const TensorFile& file) {
        return std::all_of(file.begin(), file.end(),
                           [&](const auto& item) { return item.second.equal(old[item.first]); });
      },
      [&](const TensorFile& file) { return file.read("large").equal(old["large"]); },
      [&](const TensorFile& file) {
        const std::vector<Table::Row> rows = table(file).rows;
        return std::equal(rows.begin(), rows.end(), old_table.rows.begin(),
                          [&](const auto& row, const auto& right) {
                            return is_changed(row.summary.reason) ||
                                   to_string(row.summary) == to_string(right.summary);
                          });
      },
      [&](const TensorFile& file) {
        const std::vector<Comparison> differing = compare(file, old).differing;
        return std::all_of(differing.begin(), differing.end(),
                           [&](const Comparison& entry) { return is_changed(entry.problem); });
      },
      [&](const TensorFile& file) {
        const Named module = tensors();
        load_into(module, file);
        return static_cast<bool>(compare(module, old, {0, 0}));
      },
      [&](const TensorFile& file) {
        lovely::save(file, folder / "copy");
        return bytes_in(folder / "copy") == bytes[0][0];
      }};

  Random random(72);
  int errors = 0;
  for (size_t round = 0; round < 120; ++round) {
    const size_t format = pick(random, 2);
    const size_t harm = pick(random, 5);
    const size_t length = pick(random, bytes[0][format].size());
    const std::chrono::microseconds delay(pick(random, 2) * pick(random, 12000));
    const fs::path path = folder.with("file", bytes[0][format]);
    const TensorFile file = load(path);
    std::thread other([&] {
      std::this_thread::sleep_for(delay);
      if (harm == 0) write_in_place(path, bytes[1][format]);
      if (harm == 1) folder.with("file", bytes[1][format]);
      if (harm == 2) fs::resize_file(path, length);
      if (harm == 3) fs::remove(path);
      if (harm == 4) fs::rename(folder.with("new", bytes[1][format]), path);
    });
    if (delay.count() == 0) other.join();
    bool is_right = true;
    const std::string error = error_of([&] { is_right = uses[round % uses.size()](file); });
    if (other.joinable()) other.join();
    CAPTURE(round, format, harm, error);
    CHECK((is_right && (error == "no error" || is_changed(error))));
    if (harm >= 3 && delay.count() == 0) CHECK(error == "no error");
    errors += error != "no error" ? 1 : 0;
  }
  CHECK(errors > 0);
}

TEST_CASE("A flipped bit is an error that names its tensor, and the others are read") {
  const Folder folder;
  for (const int64_t count : {100, 3000000}) {
    const at::Tensor bad = at::rand({count});
    const Named saved{{"good", at::ones({3})}, {"bad", bad}};
    std::string bytes = pickled(saved);
    bytes[bytes.find(static_cast<const char*>(bad.data_ptr()), 0, 64) + bad.nbytes() - 3] ^= 1;
    const fs::path path = folder.with("a.pt", bytes);
    CHECK_THAT(error_of([&] { load(path).at("bad"); }),
               ContainsSubstring("\"bad\"") && ContainsSubstring("checksum"));
    CHECK_THAT(error_of([&] { lovely::save(load(path), folder / "copy"); }),
               ContainsSubstring("\"bad\"") && ContainsSubstring("checksum"));
    const Named module{{"good", at::zeros({3})}, {"bad", at::zeros({count})}};
    CHECK_THAT(error_of([&] { load_into(module, load(path)); }),
               ContainsSubstring("\"bad\"") && ContainsSubstring("checksum"));
    CHECK(module["good"].sum().item<int>() == 0);
    const Table rows = table(load(path));
    CHECK(rows.rows.at(0).summary.stats.value().finite == 3);
    CHECK_THAT(to_string(rows), ContainsSubstring("unreadable"));
    CHECK_THAT(rows.rows.at(1).summary.reason, ContainsSubstring("checksum"));
    CHECK(!compare(load(path), load(path)));
    CHECK(!divergence(load(path), load(path)));
    CHECK(load(path).at("good").equal(saved["good"]));
  }
}

TEST_CASE("Any view of a large storage is read right, a chunk at a time") {
  const Folder folder;
  Random random(73);
  const at::Tensor flat = sample_tensor(at::kDouble, 8, 2400000, random);
  const at::Tensor cube = flat.view({100, 40, 600});
  Named saved{{"turned", cube.permute({2, 0, 1})},
              {"column", cube.select(2, 5)},
              {"wide", flat.view({-1, 12000}).t()}};
  for (int i = 0; i < 7; ++i) saved.insert(std::to_string(i), random_view(flat, random));
  const fs::path path = folder.with("views.pt", pickled(saved));
  const TensorFile file = load(path);
  CHECK(compare(file, saved, {0, 0, true}));
  const Table rows = table(file);
  CHECK(rows.total_bytes == flat.nbytes());
  lovely::save(file, folder / "copy");
  const TensorFile copy = load(folder / "copy");
  for (const Table::Row& row : rows.rows) {
    const at::Tensor& t = saved[row.name];
    CAPTURE(row.name, t.sizes(), t.strides());
    CHECK(to_string(row.summary) == line(t));
    CHECK((hash(file.read(row.name)) == hash(t) && hash(copy.read(row.name)) == hash(t)));
    const Named module{{row.name, at::empty(t.sizes(), at::kDouble)}};
    load_into(module, file, {false, true});
    CHECK(hash(module[row.name]) == hash(t));
  }
}

TEST_CASE("Ties and views stay shared, and a change to a tensor stays with its file") {
  const Folder folder;
  const at::Tensor base = at::arange(6.0);
  const fs::path path = folder.with(
      "a.pt", pickled({{"m.base", base}, {"m.view", base.slice(0, 4)}, {"tied", base}}));
  const TensorFile file = load(path);
  CHECK(file.read("tied").zero_().sum().item<int>() == 0);
  {
    const c10::InferenceMode inference;
    CHECK(!file.at("tied").is_inference());
  }
  file.under("m").at("view").add_(10);
  CHECK(to_vector<int>(file.at("tied")) == std::vector{0, 1, 2, 3, 14, 15});
  CHECK(file.at("m.base").is_alias_of(file.at("m.view")));
  CHECK(table(file).rows.at(0).summary.stats->max == Number(15.0));
  lovely::save(file, path.string() + ".safetensors");
  CHECK(load(path.string() + ".safetensors").at("m.base")[5].item<int>() == 15);

  const TensorFile shared = load(path);
  std::array<at::Tensor, 4> seen;
  std::vector<std::thread> threads;
  threads.reserve(seen.size());
  for (at::Tensor& t : seen) threads.emplace_back([&] { t = shared.at("tied"); });
  for (std::thread& thread : threads) thread.join();
  for (const at::Tensor& t : seen) CHECK((t.is_same(seen[0]) && t.equal(base)));
}

TEST_CASE("Opening, listing and under read no data") {
  const Folder folder;
  const fs::path path = folder.with(
      "a.pt",
      pickled({{"m.dense", at::ones({1 << 20})}, {"m.sparse", at::ones({1 << 18}).to_sparse()}}));
  const auto bytes_read = [] {
    std::string key;
    int64_t count = -1;
    std::ifstream("/proc/self/io") >> key >> count;
    return count;
  };
  const int64_t before = bytes_read();
  if (before < 0) SKIP("this system does not count reads");
  const TensorFile file = load(path).under("m");
  CHECK_THAT(to_string(file), StartsWith("dense   [1048576] float32\nsparse  [262144] float32"));
  CHECK(collect_floating_point_dtypes(file).size() == 1);
  CHECK(bytes_read() - before < 1 << 18);
}

TEST_CASE("under finds its names among those that only start alike") {
  TensorFile file;
  for (const char* name : {"l.1.z", "l.10.a", "l.1", "l.1.a", "l.1-a", "l.2.a"}) {
    file.insert(file.end(), {name, at::ones({1})});
    file.metadata.emplace(name + std::string("v"), 1);
  }
  CHECK((names_of(file.under("l.1")) == "z a " && file.under("l.1").metadata.size() == 2));
}

TEST_CASE("Many open files leave the program its descriptors") {
  const Folder folder;
  lovely::save(at::ones({2}), folder / "a.npy");
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit few{64, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  std::vector<TensorFile> files;
  const std::string error = error_of([&] {
    while (files.size() < 200) files.push_back(load(folder / "a.npy"));
    files[198].at("");
  });
  setrlimit(RLIMIT_NOFILE, &usual);
  REQUIRE(error == "no error");
  lovely::save(at::zeros({2}), folder / "a.npy");
  CHECK((files[0].at("").sum().item<int>() == 2 && files[198].at("").sum().item<int>() == 2));
  CHECK_THAT(error_of([&] { files[199].at(""); }), EndsWith(kChanged));
}

TEST_CASE("A lone shard is not taken for the model") {
  for (const char* name : {"model-1-of-2.safetensors", "model-00001-of-00011.safetensors",
                           "pytorch_model-00001-of-00002.bin"}) {
    const Folder folder;
    folder.with(name, safetensors_with("{}", 0));
    CHECK_THAT(error_of([&] { (void)load(folder / ""); }),
               ContainsSubstring("a shard may be missing"));
    folder.with("head.safetensors", safetensors_with("{}", 0));
    CHECK_THAT(error_of([&] { (void)load(folder / ""); }), ContainsSubstring(name));
  }
}

TEST_CASE("The only shard of a model needs no index") {
  for (const char* name : {"model-1-of-1.safetensors", "model-00001-of-00001.safetensors"}) {
    const Folder folder;
    lovely::save(at::ones({2}), folder / name);
    CHECK(load(folder / "").names().size() == 1);
  }
}

TEST_CASE("A safetensors header may start with white space") {
  const Folder folder;
  const std::string header = R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})";
  for (const char* space : {" ", "\r\n\t "})
    CHECK(load(folder.with("a", safetensors_with(space + header, 4))).at("a").item<int>() == 0);
}

TEST_CASE("load_into refuses floats that the module's dtype cannot hold") {
  const auto error = [](const at::Tensor& value, at::ScalarType dtype) {
    TensorFile file;
    file.insert(file.end(), {"w", value});
    return error_of([&] { load_into(Named{{"w", at::empty(value.sizes(), dtype)}}, file); });
  };
  CHECK_THAT(error(torch::tensor({1.0, 1e6}), at::kHalf),
             EndsWith("\"w\" has values in the file that do not fit float16"));
  CHECK_THAT(error(torch::tensor({kNan, -65520.0}), at::kHalf), EndsWith("do not fit float16"));
  CHECK_THAT(error(torch::tensor({70000}), at::kHalf), EndsWith("do not fit float16"));
  CHECK_THAT(error(at::full({1}, 1e39, at::kDouble), at::kFloat), EndsWith("do not fit float32"));
  CHECK_THAT(
      error(at::full({1}, c10::complex<double>(0, 1e39), at::kComplexDouble), at::kComplexFloat),
      EndsWith("do not fit complex64"));
  CHECK_THAT(error(torch::tensor({kInf}), at::kFloat8_e4m3fn),
             EndsWith("do not fit float8_e4m3fn"));
  CHECK(error(torch::tensor({65519.0, -kInf, kNan, 1e-20}), at::kHalf) == "no error");
}

TEST_CASE("compare, divergence and load_into agree about names") {
  const Folder folder;
  Random random(74);
  for (int round = 0; round < 60; ++round) {
    const at::Tensor tied = at::ones({2});
    Named module{{"both", tied}};
    Named saved{{"both", tied}};
    bool has_missing = false;
    bool has_extra = false;
    for (const char* name : {"a", "a.b", "c"}) {
      const size_t kind = pick(random, 7);
      if (kind <= 2) module.insert(name, tied.clone());
      if (kind == 3) module.insert(name, tied);
      if (kind == 4) module.insert(name, at::Tensor());
      if (kind <= 1 || kind == 5) saved.insert(name, tied.clone());
      has_extra |= kind == 2;
      has_missing |= kind == 5;
    }
    const TensorFile file = load(folder.with("file", pickled(saved)));
    const bool ignore_missing = pick(random, 2) == 0;
    const bool ignore_extra = pick(random, 2) == 0;
    const bool fits = (!has_missing || ignore_missing) && (!has_extra || ignore_extra);
    CAPTURE(module.keys(), saved.keys(), ignore_missing, ignore_extra);
    CHECK(!!compare(module, file, {{}, {}, false, true, ignore_missing, ignore_extra}) == fits);
    CHECK(!!divergence(module, file, {{}, {}, ignore_missing, ignore_extra}) == fits);
    // For load_into, it is the file that lacks a name or has one too many.
    CHECK((error_of([&] {
             load_into(module, file, {ignore_extra, ignore_missing});
           }) == "no error") == fits);
  }
}

TEST_CASE("A model is found among the more numerous names of its optimizer") {
  const Named model{{"a.bias", at::ones({1})}, {"a.weight", at::ones({1})}};
  Named checkpoint{{"model.a.bias", at::ones({1})}, {"model.a.weight", at::ones({1})}};
  for (int i = 0; i < 9; ++i)
    checkpoint.insert("optimizer.state." + std::to_string(i), at::ones({1}));
  CHECK(to_string(compare(model, checkpoint)).find(R"("model." in expected)") != std::string::npos);
  CHECK(to_string(compare(checkpoint, model)).find(R"("model." in actual)") != std::string::npos);
}

TEST_CASE("A path in a message stays text") {
  const Folder folder;
  const fs::path path = folder / "no\x1b[2J/a";
  for (const std::string& error :
       {error_of([&] { (void)load(path); }), error_of([&] { lovely::save(at::ones({1}), path); })})
    CHECK_THAT(error, ContainsSubstring("no\\x1b[2J") && !ContainsSubstring("\x1b"));
}

}  // namespace
}  // namespace lovely::test
