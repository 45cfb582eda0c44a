// Does one job on a file, and prints the seconds and the MiB that it took. load_bench.py runs it.
#include <iostream>
#include <lovely/compare.hpp>
#include <lovely/load.hpp>
#include <lovely/save.hpp>
#include <lovely/table.hpp>
#include <map>

#include "bench/measure.hpp"

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const std::string name = arguments[1];
  const std::string path = arguments[2];
  std::map<std::string, at::Tensor> module;
  if (name == "load_into") {
    const lovely::TensorFile shapes = lovely::load(path);
    for (const std::string& key : shapes.names()) module[key] = shapes.read(key);
  }
  lovely::TensorFile file;
  const std::map<std::string, lovely::bench::Job> jobs{
      {"open", [] {}},
      {"read",
       [&] {
         for (const auto& item : file) module.insert(item);
       }},
      {"under",
       [&] {
         for (const std::string& key : file.names())
           (void)file.under(key.substr(0, key.rfind('.')));
       }},
      {"table", [&] { (void)lovely::table(file); }},
      {"compare", [&] { TORCH_CHECK(lovely::compare(file, lovely::load(path))); }},
      {"load_into", [&] { lovely::load_into(module, file); }},
      {"save", [&] { lovely::save(file, "/dev/null"); }}};
  double time = 0;
  const double memory = lovely::bench::extra_mib([&] {
    time = lovely::bench::seconds([&] {
      file = lovely::load(path);
      jobs.at(name)();
    });
  });
  std::cout << time << ' ' << memory << '\n';
}
