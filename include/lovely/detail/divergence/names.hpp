// Which module or parameter of the port a name of the reference means.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/calls/model.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/recording.hpp"

LOVELY_BEGIN_DETAIL

/// Either side may have a prefix, such as "model.", that the other lacks.
class Names {
 public:
  static constexpr int32_t kNone = InModel::kNoModule;

  /// `model` may be null, and then no name means anything.
  Names(std::shared_ptr<Model> model, const Recording& recording) : model_(std::move(model)) {
    if (!model_) return;
    const std::vector<Model::Module>& modules = model_->modules();
    std::vector<bool> has_parameters(modules.size());
    for (size_t i = modules.size(); i-- > 1;) {
      if (!modules[i].has_parameters && !has_parameters[i]) continue;
      has_parameters[static_cast<size_t>(modules[i].parent)] = true;
      modules_.emplace(modules[i].path, static_cast<int32_t>(i));
    }
    for (const Model::Module& module : modules) {
      // Tied weights leave it open which of their owners runs.
      const bool is_either = module.path.find(" or ") != std::string::npos;
      scopes_.push_back(is_either ? module.parent : static_cast<int32_t>(parents_.size()));
      parents_.push_back(module.parent);
    }
    for (size_t i = 0; i < model_->tensors().size(); ++i)
      tensors_.emplace(model_->tensors()[i].name, static_cast<int32_t>(i));
    choose_prefixes(recording.passes[0]);
  }

  Model* model() const { return model_.get(); }

  /// Only a module with parameters is known by its calls. The parts of a module's result are named
  /// after it, and the first of those is taken to be its main one.
  int32_t module(const std::string& subject) const {
    const int32_t whole = find(modules_, subject);
    return whole == kNone && ends_with(subject, ".0") && !is_list(subject)
               ? find(modules_, subject.substr(0, subject.size() - 2))
               : whole;
  }

  int32_t tensor(const std::string& subject) const { return find(tensors_, subject); }

  /// Whether a call in or after the module `last` can give the output of the module `wanted`.
  bool can_give(int32_t last, int32_t wanted) const {
    return last != kNone &&
           (is_within(last, wanted) || is_within(wanted, scopes_[static_cast<size_t>(last)]));
  }

 private:
  using Table = std::unordered_map<std::string, int32_t>;

  bool is_within(int32_t inner, int32_t outer) const {
    // A module is added after its parent.
    while (inner > outer) inner = parents_[static_cast<size_t>(inner)];
    return inner == outer;
  }

  /// "layers.0" is an item of a list, and no part of the result of "layers".
  bool is_list(const std::string& first) const {
    const std::string list = first.substr(0, first.size() - 1);
    return find(modules_, list + '1') != kNone || find(modules_, list + '2') != kNone;
  }

  int32_t find(const Table& table, const std::string& name) const {
    auto found = table.end();
    if (name.rfind(theirs_, 0) == 0) found = table.find(ours_ + name.substr(theirs_.size()));
    if (found == table.end()) found = table.find(name);
    return found == table.end() ? kNone : found->second;
  }

  /// Takes the pair of prefixes under which the most layers have a module.
  void choose_prefixes(const std::vector<Recorded>& pass) {
    const auto head = [](const std::string& name) { return name.substr(0, name.find('.') + 1); };
    std::map<std::string, int> their_heads{{"", 0}};
    std::map<std::string, int> our_heads{{"", 0}};
    for (const Recorded& recorded : pass) ++their_heads[head(recorded.subject)];
    for (const auto& [path, index] : modules_) ++our_heads[head(path)];
    // A prefix is shared by most names.
    const auto commonest = [](const std::map<std::string, int>& heads) {
      return std::max_element(heads.begin(), heads.end(),
                              [](const auto& a, const auto& b) { return a.second < b.second; })
          ->first;
    };
    std::pair<std::string, std::string> best;
    ptrdiff_t most = 0;
    for (const std::string& theirs : {std::string(), commonest(their_heads)}) {
      for (const std::string& ours : {std::string(), commonest(our_heads)}) {
        theirs_ = theirs;
        ours_ = ours;
        const ptrdiff_t count =
            std::count_if(pass.begin(), pass.end(), [&](const Recorded& recorded) {
              return find(recorded.role == Role::Layer ? modules_ : tensors_, recorded.subject) !=
                     kNone;
            });
        if (count > most) best = {theirs, ours};
        most = std::max(most, count);
      }
    }
    std::tie(theirs_, ours_) = best;
  }

  std::shared_ptr<Model> model_;
  /// For each module: its parent, and the module in which a call of it may lie.
  std::vector<int32_t> parents_;
  std::vector<int32_t> scopes_;
  Table modules_;
  Table tensors_;
  std::string theirs_;
  std::string ours_;
};

LOVELY_END_DETAIL
