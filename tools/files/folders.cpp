// Finds the files and the models in a folder, and runs a job on each.
#include <algorithm>
#include <filesystem>
#include <lovely/detail/format/text.hpp>
#include <set>

#include "jobs.hpp"

namespace lovely::command {
namespace {

bool ends_with_any(const std::string& name, std::initializer_list<const char*> endings) {
  return std::any_of(endings.begin(), endings.end(),
                     [&](const char* ending) { return detail::ends_with(name, ending); });
}

/// `load` takes a folder that has such a file as one model.
bool marks_a_model(const std::string& name) {
  return name == ".metadata" || name == "pytorch_model.bin" || name == "model.safetensors" ||
         ends_with_any(name, {".distcp", ".index.json"}) ||
         (name.find("-of-0") != std::string::npos && ends_with_any(name, {".safetensors", ".bin"}));
}

void add_files(const std::filesystem::path& folder, std::vector<std::string>& files,
               std::set<std::filesystem::path>& seen) {
  // A link, such as "latest", may lead back into this tree.
  if (!seen.insert(canonical(folder)).second) return;
  const std::set<std::filesystem::directory_entry> entries(
      std::filesystem::directory_iterator(folder), {});
  const bool is_model = std::any_of(entries.begin(), entries.end(), [](const auto& entry) {
    return marks_a_model(entry.path().filename());
  });
  // Of a distributed checkpoint, `load` reads no other model that lies in its folder.
  const bool reads_weights = is_model && !exists(folder / ".metadata");
  if (is_model) files.push_back(folder);
  for (const std::filesystem::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (name[0] == '.') continue;
    const bool is_weights = marks_a_model(name) || detail::ends_with(name, ".safetensors");
    if (entry.is_directory()) {
      add_files(entry, files, seen);
    } else if (is_weights ? !reads_weights && !detail::ends_with(name, ".distcp")
                          : ends_with_any(name, {".pt", ".pth", ".pt2", ".ckpt", ".bin", ".npy",
                                                 ".npz", ".pth.tar"})) {
      files.push_back(entry.path());
    }
  }
}

}  // namespace

std::vector<std::string> files_behind(const std::string& path) {
  std::vector<std::string> files;
  std::set<std::filesystem::path> seen;
  if (std::error_code unknown; std::filesystem::is_directory(path, unknown))
    add_files(path, files, seen);
  std::sort(files.begin(), files.end(), is_naturally_before);
  return files.empty() ? std::vector{path} : files;
}

int for_each_file(const std::vector<std::string>& names, bool with_titles,
                  const std::function<int(const std::string&)>& job) {
  int status = kFine;
  size_t unmatched = 0;
  for (const std::string& name : names) {
    if (with_titles)
      std::cout << (&name == names.data() ? "" : "\n") << detail::printable(name, false) << ":\n";
    try {
      status = std::max(status, job(name));
    } catch (const c10::Error& error) {
      status = complain(error.msg());
    } catch (const NoMatch& error) {
      if (++unmatched == names.size()) status = complain(error.what());
    } catch (const std::runtime_error& error) {
      status = complain(error.what());
    }
  }
  return status;
}

}  // namespace lovely::command
