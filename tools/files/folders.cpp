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

/// Other programs have files with this ending too, so only the usual names are taken on trust.
bool is_index(const std::filesystem::path& file) {
  const std::string name = file.filename();
  return name[0] != '.' && detail::ends_with(name, ".index.json") &&
         (ends_with_any(name, {".safetensors.index.json", ".bin.index.json"}) ||
          !detail::files_read_for(file).empty());
}

/// Whether `load` should get the folder itself, to read it or to say what it lacks.
bool is_one_model(const std::filesystem::path& folder,
                  const std::set<std::filesystem::directory_entry>& entries) {
  const auto has = [&](auto test) {
    return std::any_of(entries.begin(), entries.end(),
                       [&](const auto& entry) { return test(entry.path()); });
  };
  const auto is_chunks = [](const std::filesystem::path& file) {
    return file.extension() == ".distcp";
  };
  return has(is_chunks) || (exists(folder / ".metadata") && !has(is_index)) ||
         ((has(is_main_model) || has(is_index)) && !detail::files_read_for(folder).empty());
}

void add_files(const std::filesystem::path& folder, std::vector<std::string>& files,
               std::set<std::filesystem::path>& seen) {
  // A link, such as "latest", may lead back into this tree.
  if (!seen.insert(canonical(folder)).second) return;
  const std::set<std::filesystem::directory_entry> entries(
      std::filesystem::directory_iterator(folder), {});
  std::set<std::filesystem::path> covered;
  const auto add_model = [&](const std::filesystem::path& model) {
    files.push_back(model);
    for (std::filesystem::path& file : detail::files_read_for(model))
      covered.insert(std::move(file));
  };
  if (is_one_model(folder, entries)) add_model(folder);
  for (const std::filesystem::path& path : entries) {
    if (covered.count(path) == 0 && is_index(path)) add_model(path);
  }
  for (const std::filesystem::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (name[0] == '.') continue;
    if (entry.is_directory()) {
      add_files(entry, files, seen);
    } else if (covered.count(entry) == 0 &&
               ends_with_any(name, {".safetensors", ".pt", ".pth", ".pt2", ".ckpt", ".bin", ".npy",
                                    ".npz", ".pth.tar"})) {
      files.push_back(entry.path());
    }
  }
}

}  // namespace

bool is_main_model(const std::filesystem::path& file) {
  const std::string name = file.filename();
  return name == "model.safetensors" || name == "model.safetensors.index.json" ||
         name == "pytorch_model.bin" || name == "pytorch_model.bin.index.json";
}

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
