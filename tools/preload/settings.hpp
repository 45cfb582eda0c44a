// How `lovely run` tells the processes of a program what to do: by their environment.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace lovely::command {

/// It holds some of the words below.
inline constexpr const char* kWishesVariable = "LOVELY_RUN";
inline constexpr const char* kNan = "nan,";
inline constexpr const char* kInf = "inf,";
inline constexpr const char* kLayers = "layers,";
inline constexpr const char* kMemory = "memory,";
inline constexpr const char* kPrint = "print,";
inline constexpr const char* kJson = "json,";

inline constexpr const char* kOutputVariable = "LOVELY_RUN_OUTPUT";
/// The number of the first process.
inline constexpr const char* kProcessVariable = "LOVELY_RUN_PROCESS";

inline bool is_wished(const char* word) {
  const char* wishes = std::getenv(kWishesVariable);
  return wishes != nullptr && std::strstr(wishes, word) != nullptr;
}

/// Appends to the file, or else to standard error. The file is opened each time, since a program
/// may close any descriptor.
inline void write_report(const char* path, const char* text) {
  const int file = path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  for (size_t left = std::strlen(text); left > 0;) {
    const ssize_t written = write(file < 0 ? STDERR_FILENO : file, text, left);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) break;
    text += written;
    left -= static_cast<size_t>(written);
  }
  if (file >= 0) close(file);
}

}  // namespace lovely::command
