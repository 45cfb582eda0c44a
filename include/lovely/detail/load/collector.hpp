// Gathers what the readers find.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/types/tensor_file.hpp"

LOVELY_BEGIN_DETAIL

/// An entry is sound, but has no form here. It is listed as skipped, unless it is the whole file.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Collector {
 public:
  void add(const std::string& name, at::Tensor t) {
    file.insert(file.end(), {unique(name), std::move(t)});
  }
  void add_plain(const std::string& name, c10::IValue value) {
    file.metadata.emplace(unique(name), std::move(value));
  }
  void skip(const std::string& name, std::string reason) {
    file.skipped.push_back({name, std::move(reason)});
  }

  /// NumPy and PyTorch let a program save several objects to one open file.
  void skip_rest(const std::string& name, uint64_t bytes) {
    if (bytes > 0) skip(name, std::to_string(bytes) + " more bytes, perhaps of a second object");
  }

  /// Adds `make()`, or lists why it could not be made.
  template <class Make>
  void add_or_skip(const std::string& name, Make make) {
    try {
      add(name, make());
    } catch (const Unsupported& unsupported) {
      skip(name, unsupported.what());
    }
  }

  TensorFile file;

 private:
  /// Two paths can spell the same name, as the keys 1 and "1" do. The later one gets a number.
  std::string unique(const std::string& name) {
    if (name.size() > kLongestName)
      refuse("a name is over " + std::to_string(kLongestName) + " bytes long");
    std::string free = name;
    while (file.contains(free) || file.metadata.count(free) > 0)
      free = name + '#' + std::to_string(++repeats_[name] + 1);
    return free;
  }

  std::unordered_map<std::string, size_t> repeats_;
};

LOVELY_END_DETAIL
