// A bar on standard error while files are read, if that is a terminal and the reading takes long.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <initializer_list>
#include <lovely/detail/format/number.hpp>
#include <lovely/detail/format/terminal.hpp>
#include <lovely/detail/storage/file_data.hpp>
#include <lovely/load.hpp>
#include <set>
#include <thread>

namespace lovely::command {

class Progress {
 public:
  explicit Progress(std::initializer_list<const TensorFile*> files) {
    if (isatty(STDERR_FILENO) == 0 || detail::environment_variable("TERM") == "dumb") return;
    std::set<const void*> storages;
    for (const TensorFile* file : files) {
      detail::FileAccess::for_each_without_reading(
          *file, [&](const std::string& /*name*/, const at::Tensor& t) {
            if (detail::file_data_of(t) != nullptr && storages.insert(detail::storage_of(t)).second)
              total_ += t.storage().nbytes();
          });
    }
    if (total_ > 0) painter_ = std::thread([this, end = end_.get_future()] { paint_until(end); });
  }

  ~Progress() {
    end_.set_value();
    if (painter_.joinable()) painter_.join();
  }

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

 private:
  void paint_until(const std::future<void>& end) const {
    using std::chrono::milliseconds;
    constexpr uint64_t kWidth = 16;
    if (end.wait_for(milliseconds(400)) == std::future_status::ready) return;
    do {
      const uint64_t done = std::min(detail::file_bytes_reached() - start_, total_);
      const std::string bar(done * kWidth / total_, '#');
      std::cerr << fmt::format("\r[{:<{}}] {}% of {}\x1b[K", bar, kWidth, done * 100 / total_,
                               detail::bytes_text(total_));
    } while (end.wait_for(milliseconds(100)) != std::future_status::ready);
    std::cerr << "\r\x1b[K";
  }

  uint64_t start_ = detail::file_bytes_reached();
  uint64_t total_ = 0;
  std::promise<void> end_;
  std::thread painter_;
};

}  // namespace lovely::command
