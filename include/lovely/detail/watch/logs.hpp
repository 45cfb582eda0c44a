// Writes the readings and the events of a Watch to its logs.
#pragma once

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/watch/json.hpp"
#include "lovely/detail/watch/log_file.hpp"
#include "lovely/detail/watch/tensorboard.hpp"

LOVELY_BEGIN_DETAIL

class Logs {
 public:
  /// An empty path is no log. Each run has an event file of its own, and TensorBoard reads those of
  /// a folder in the order of their names.
  Logs(const std::string& tensorboard, const std::string& json) {
    if (!json.empty()) {
      require_open("json", json_.emplace(json));
      // A run that was killed in the middle of a line must not spoil this one's first.
      if (json_->ends_inside_a_line()) append(*json_, "\n");
    }
    if (!tensorboard.empty()) {
      const double time = now();
      const std::string name = fmt::format("events.out.tfevents.{:.6f}.lovely.{}", time, getpid());
      require_open("tensorboard", tensorboard_.emplace(std::filesystem::path(tensorboard) / name));
      append(*tensorboard_, first_record(time));
    }
  }

  void write(int64_t step, const std::vector<Reading>& readings, const Journal::Entry& entry) {
    const std::vector<WatchEvent>& events = entry.events;
    if (readings.empty() || (!json_ && !tensorboard_)) return;
    const double time = now();
    if (json_) {
      std::string lines;
      for (const Reading& reading : readings)
        lines.append(reading_json(reading, step, time).text) += '\n';
      for (const WatchEvent& event : events) lines.append(to_json(event)) += '\n';
      append(*json_, lines);
    }
    if (tensorboard_) {
      TensorBoardSummary summary;
      for (const Reading& reading : readings) summary.add(reading);
      for (const WatchEvent& event : events) summary.add(event);
      const bool starts = !has_started_.exchange(true) || entry.is_restart;
      append(*tensorboard_,
             (starts ? restart_record(time, step) : "") + summary.record(time, step));
    }
  }

  /// The first failure to write, or "". Hold a ProcessLock.
  const std::string& failure() const { return failure_; }

 private:
  static double now() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch())
        .count();
  }

  /// A wrong path is the caller's mistake, but a full disk must not stop a run.
  static void require_open(const char* option, const LogFile& file) {
    const std::error_code error = file.error();
    LOVELY_ENSURE_VALUE(!error || error.value() == ENOSPC || error.value() == EDQUOT,
                        "lovely::Watch: ", option, " must be a path that can be written, but got ",
                        quoted_path(file.path()), ": ", error.message());
  }

  void append(const LogFile& file, const std::string& records) {
    const std::error_code error = file.append(records);
    if (!error) return;
    const std::string failure =
        concat("cannot write to ", quoted_path(file.path()), ": ", error.message());
    {
      const ProcessLock lock;
      if (!failure_.empty()) return;
      failure_ = failure;
    }
    LOVELY_WARN("lovely::Watch: ", failure,
                ". The run goes on, and the log lacks the steps that cannot be written.");
  }

  std::optional<LogFile> json_;
  std::optional<LogFile> tensorboard_;
  std::atomic<bool> has_started_{false};
  std::string failure_;
};

LOVELY_END_DETAIL
