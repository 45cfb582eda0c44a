// The command line, and its help.
#include "request.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <lovely/version.hpp>

namespace lovely::command {
namespace {

constexpr const char* kExamples = R"(Examples:
  lovely model.safetensors                a table of its tensors; also several files, or a folder
  lovely show model.pt fc1.weight         one tensor: its line, histogram and values
  lovely diff new.pt old.pt               what has changed, the largest changes first
  lovely convert model.pt model.safetensors
  lovely log run.jsonl                    the view of a Watch
  lovely run --nan -- ./train --epochs 3  find a NaN in a program, without rebuilding it

`lovely FILE...` is short for `lovely table FILE...`, and `lovely table --help` has its options.
The exit status is 2 after any mistake or trouble.)";

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "lovely " + std::to_string(LOVELY_VERSION_MAJOR) + '.' +
                                           std::to_string(LOVELY_VERSION_MINOR) + '.' +
                                           std::to_string(LOVELY_VERSION_PATCH));
    app_.footer(kExamples);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.require_subcommand(1);
    add_table();
    add_show();
    add_diff();
    add_convert();
    add_log();
    add_run();
  }

  std::optional<Request> parse(std::vector<std::string> words) {
    if (words.empty()) throw std::runtime_error("name a file or a subcommand; see --help");
    // `--json` may stand before the subcommand. Anything else there belongs to a table.
    if (words[0] == "--json" && words.size() > 1 && is_job(words[1])) std::swap(words[0], words[1]);
    if (!is_job(words[0]) && words[0] != "--help" && words[0] != "-h" && words[0] != "--version")
      words.insert(words.begin(), "table");
    // What follows is the program's, whatever it looks like.
    std::vector<std::string> program;
    if (const auto dashes = std::find(words.begin(), words.end(), "--");
        words[0] == "run" && dashes != words.end()) {
      program.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    std::reverse(words.begin(), words.end());
    try {
      app_.parse(words);
    } catch (const CLI::Success& done) {
      app_.exit(done);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      throw std::runtime_error(error.what() + std::string("; see --help"));
    }
    request_.run.program = std::move(program);
    return request_;
  }

 private:
  bool is_job(const std::string& word) const {
    return app_.get_subcommand_no_throw(word) != nullptr;
  }

  CLI::App& add_job(Request::Job job, const char* name, const char* summary, const char* footer) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.footer(footer);
    app.callback([this, job] { request_.job = job; });
    app.add_flag("--json", request_.as_json, "Print JSON, one object on a line");
    return app;
  }

  /// Unlike a list of CLI11's, it takes a name as it is, with any brackets and commas.
  static CLI::Option* add_list(CLI::App& app, const char* name, std::vector<std::string>& list,
                               const char* help) {
    const auto append = [&list](const CLI::results_t& words) {
      list.insert(list.end(), words.begin(), words.end());
      return true;
    };
    return app.add_option(name, append, help)->take_all();
  }

  void add_path(CLI::App& app, const char* name, const char* help) {
    add_list(app, name, request_.paths, help)->required();
  }

  void add_under(CLI::App& app) {
    app.add_option("--under", request_.selection.under,
                   "Take what lies under this path, named from there on")
        ->type_name("PATH");
  }

  void add_selection(CLI::App& app) {
    Selection& selection = request_.selection;
    add_under(app);
    add_list(app, "-f,--filter", selection.filters,
             "Take the names that contain this, or match it if it has * or ?")
        ->type_name("PATTERN");
    add_list(app, "-x,--exclude", selection.exclusions, "Leave out such names")
        ->type_name("PATTERN");
    app.add_flag("--only-tensors", selection.only_tensors,
                 "Leave out numbers, strings, and what cannot be read");
  }

  void add_table() {
    CLI::App& app =
        add_job(Request::Job::Table, "table", "A row for each tensor of some files", R"(Examples:
  lovely model.safetensors --filter attn
  lovely --fail-on-nan checkpoints/*.pt

A file may be of safetensors, torch.save, torch.export, TorchScript or NumPy. A folder may be a
sharded model, a distributed checkpoint, or hold several files.)");
    app.add_option("files", request_.paths, "Files or folders")->required();
    add_selection(app);
    auto& table = request_.table;
    CLI::Option* list = app.add_flag("--list", table.lists,
                                     "Print only names, shapes and metadata, and read no data");
    app.add_flag("--saved-order", table.keeps_order,
                 "Keep the file's order, in place of the natural one");
    app.add_flag("--fold,!--no-fold", table.folds,
                 "One row for numbered layers; the default if the terminal is too low");
    app.add_flag("--fail-on-nan", table.fails_on_nan, "Exit with 1 if there is a NaN")
        ->excludes(list);
    app.add_flag("--fail-on-inf", table.fails_on_inf, "Exit with 1 if there is an Inf")
        ->excludes(list);
  }

  void add_show() {
    CLI::App& app = add_job(Request::Job::Show, "show",
                            "One tensor: its line, histogram and values", R"(Examples:
  lovely show model.pt fc1.weight
  lovely show --picture batch.npy)");
    auto& show = request_.show;
    add_path(app, "file", "A file or a folder");
    app.add_option("name", show.name, "The tensor, unless the file has only one");
    add_under(app);
    app.add_flag("--picture", show.as_picture,
                 "Draw it: in colour if it has 3 or 4 channels, and else as --channels does");
    app.add_flag("--channels", show.as_channels, "Draw a map of each matrix in it");
    app.add_flag("--all", show.has_all_values, "Print every value");
    app.add_flag("--log", show.has_log_counts, "Give the histogram a logarithmic scale");
  }

  void add_diff() {
    CLI::App& app = add_job(Request::Job::Diff, "diff", "Compare two files by name", R"(Examples:
  lovely diff new.pt old.pt
  lovely diff --close --any-dtype --new-under model checkpoint.pt model.safetensors

It exits with 0 if they are the same, with 1 if they differ, and with 2 if a part could not be compared.)");
    auto& diff = request_.diff;
    add_path(app, "new", "A file or a folder");
    add_path(app, "old", "The one to compare it with");
    add_selection(app);
    app.add_option("--new-under", diff.new_under, "--under, for the first file alone")
        ->type_name("PATH");
    app.add_option("--old-under", diff.old_under, "--under, for the second file alone")
        ->type_name("PATH");
    app.add_flag("--close", diff.is_close_enough,
                 "Allow the rounding of the dtype; by default values must be equal");
    app.add_option("--rtol", diff.rtol, "Allow this relative difference");
    app.add_option("--atol", diff.atol, "Allow this absolute difference");
    app.add_flag("--equal-nan,!--no-equal-nan", diff.equal_nan,
                 "Let NaN equal NaN, which is the default");
    app.add_flag("--any-dtype", diff.any_dtype, "Let the dtypes differ");
    app.add_flag("--ignore-missing", diff.ignore_missing,
                 "Pass over names that only the old file has");
    app.add_flag("--ignore-extra", diff.ignore_extra, "Pass over names that only the new file has");
    add_list(app, "--ignore", diff.ignored, "Pass over this name, and all under it")
        ->type_name("PATH");
    app.add_option("--top", diff.top, "List this many changes")
        ->capture_default_str()
        ->check(CLI::Range(1, INT32_MAX));
  }

  void add_convert() {
    CLI::App& app = add_job(Request::Job::Convert, "convert",
                            "Write a file as safetensors, or one tensor as .npy", R"(Examples:
  lovely convert model.pt model.safetensors
  lovely convert --under model checkpoint.pt model.safetensors
  lovely convert --filter fc1.weight model.pt fc1.npy)");
    add_path(app, "from", "A file or a folder");
    add_path(app, "to", "The new file");
    add_selection(app);
    app.add_flag("--force", request_.convert.overwrites, "Replace the file if it exists");
  }

  void add_log() {
    CLI::App& app =
        add_job(Request::Job::Log, "log", "The view of a Watch, from its JSON log", R"(Examples:
  lovely log run.jsonl
  lovely log --follow run.jsonl)");
    auto& log = request_.log;
    add_path(app, "file", "The log");
    app.add_flag("-f,--follow", log.follows, "Print it again whenever the log grows");
    app.add_option("--patience", log.patience, "The Watch's option of that name")
        ->capture_default_str()
        ->check(CLI::Range(1, INT32_MAX));
    app.add_option("--interval", log.interval, "The Watch's option of that name")
        ->capture_default_str()
        ->check(CLI::Range(1, INT32_MAX));
    app.add_option("--loss", log.loss, "The Watch's option of that name")->type_name("NAME");
  }

  void add_run() {
    CLI::App& app = add_job(Request::Job::Run, "run",
                            "Trace a program that knows nothing of lovely", R"(Examples:
  lovely run --nan -- ./train --epochs 3
  lovely run --memory --output report.txt -- python train.py

The program follows --, and must use the same version of LibTorch as this command. Compile it with -g1
to get source lines. Its arguments, input, output, signals and exit status are left as they are.)");
    auto& run = request_.run;
    app.usage("lovely run [OPTIONS] -- PROGRAM [ARGUMENTS]");
    app.add_flag("--nan", run.nan, "Report the operator that makes the first NaN");
    app.add_flag("--inf", run.inf, "The same for the first NaN or Inf");
    app.add_flag("--layers", run.layers,
                 "Report the layers of the last pass, and an operator that has thrown");
    app.add_flag("--memory", run.memory,
                 "Report which lines hold the memory, and whether it grows");
    app.add_flag("--print", run.print, "Let << print a tensor's summary");
    app.add_option("-o,--output", run.output, "Write the reports there, in place of standard error")
        ->type_name("FILE");
  }

  CLI::App app_{"Looks at the tensors of files and of running programs.", "lovely"};
  Request request_;
};

}  // namespace

std::optional<Request> parse_request(int count, char** arguments) {
  return Parser().parse({arguments + 1, arguments + count});
}

int complain(std::string cause) {
  // The library's messages start with the function, which means nothing here.
  if (const size_t colon = cause.find(": ");
      cause.rfind("lovely::", 0) == 0 && colon != std::string::npos)
    cause.erase(0, colon + 2);
  std::replace_if(
      cause.begin(), cause.end(), [](unsigned char c) { return c < ' '; }, ' ');
  std::cout.flush();
  std::cerr << "lovely: " + cause + '\n';
  return kTrouble;
}

}  // namespace lovely::command
