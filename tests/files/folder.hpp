// What the tests of files share.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "lovely/load.hpp"
#include "lovely/save.hpp"
#include "lovely/table.hpp"
#include "support/tensors.hpp"

namespace lovely::test {

namespace fs = std::filesystem;
using Named = torch::OrderedDict<std::string, at::Tensor>;

class Folder {
 public:
  Folder() { fs::create_directories(path_); }
  ~Folder() { fs::remove_all(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  fs::path operator/(const std::string& name) const { return path_ / name; }

  fs::path with(const std::string& name, const std::string& bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

  /// Why `load` refuses these bytes, after the words that every refusal starts with.
  std::string refusal(const std::string& bytes) const {
    const fs::path path = with("refused", bytes);
    const std::string start = c10::str("lovely::load: cannot read ", path, ": ");
    const std::string error = error_of([&] { (void)load(path); });
    return error.rfind(start, 0) == 0 ? error.substr(start.size()) : "unexpected: " + error;
  }

 private:
  fs::path path_ = fs::temp_directory_path() / ("lovely-files-" + std::to_string(getpid()));
};

inline std::string bytes_in(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string names_of(const TensorFile& file) {
  std::string names;
  for (const std::string& name : file.names()) names += name + ' ';
  return names;
}

inline std::string safetensors_with(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header +
         std::string(data_bytes, '\0');
}

inline torch::nn::Sequential small_model() {
  return torch::nn::Sequential(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3));
}

}  // namespace lovely::test
