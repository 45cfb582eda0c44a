// Opens one file, and prints the seconds and the MiB that it took. load_bench.py runs it.
#include <iostream>
#include <lovely/load.hpp>

#include "bench/measure.hpp"

int main(int count, char** arguments) {
  if (count != 2) return 2;
  lovely::TensorFile file;
  double time = 0;
  const double memory = lovely::bench::extra_mib(
      [&] { time = lovely::bench::seconds([&] { file = lovely::load(arguments[1]); }); });
  std::cout << time << ' ' << memory << '\n';
}
