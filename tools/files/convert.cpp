// `lovely convert`
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <lovely/detail/format/json_writer.hpp>
#include <lovely/detail/format/report.hpp>
#include <lovely/save.hpp>

#include "jobs.hpp"
#include "progress.hpp"

namespace lovely::command {
namespace {

/// A file may come to exist while this one is written, so it gets its name last.
void save_as_new(const TensorFile& file, const std::filesystem::path& path) {
  const std::filesystem::path draft =
      path.parent_path() / (".lovely-" + std::to_string(getpid()) + path.extension().string());
  try {
    save(file, draft);
  } catch (const c10::Error& error) {
    std::string cause = error.msg();
    const std::string name = detail::quoted_path(draft);
    if (const size_t at = cause.find(name); at != std::string::npos)
      cause.replace(at, name.size(), detail::quoted_path(path));
    throw std::runtime_error(cause);
  }
  // A network's file system has only links, and FAT only this kind of renaming.
  const bool has_name =
      renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ||
      link(draft.c_str(), path.c_str()) == 0;
  const int error = errno;
  unlink(draft.c_str());
  if (!has_name)
    throw std::runtime_error("cannot write " + detail::quoted_path(path) + ": " +
                             std::strerror(error));
}

}  // namespace

int convert_file(const Request& request) {
  using detail::Json;
  const std::filesystem::path target = request.paths[1];
  std::error_code unknown;
  if (!request.convert.overwrites && exists(symlink_status(target, unknown)))
    return complain(detail::quoted_path(target) + " exists; --force replaces it");
  TensorFile file = open_selected(request.paths[0], request.selection, Order::Saved);
  require_a_match(file, request.paths[0], request.selection);
  if (!file.skipped.empty())
    return complain("cannot convert " + detail::quoted_text(file.skipped[0].name) + ": " +
                    file.skipped[0].reason +
                    "; --exclude leaves it out, and --only-tensors all such");
  if (target.extension() == ".npy" && file.size() == 1) file.metadata.erase("format");
  {
    const Progress progress({&file});
    request.convert.overwrites ? save(file, target) : save_as_new(file, target);
  }
  if (target == "/dev/stdout") return kFine;
  std::cout << (request.as_json
                    ? Json::object({{"version", detail::kJsonVersion},
                                    {"file", target.string()},
                                    {"tensors", file.size()},
                                    {"values", file.metadata.size()}})
                          .text
                    : "wrote " + detail::counted(static_cast<int64_t>(file.size()), "tensor") +
                          " and " +
                          detail::counted(static_cast<int64_t>(file.metadata.size()),
                                          "plain value") +
                          " to " + detail::quoted_path(target))
            << '\n';
  return kFine;
}

}  // namespace lovely::command
