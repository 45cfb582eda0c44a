// Finds the tensors, steps and settings of optimizers, under the names that Python's state dict
// gives them.
#pragma once

#include <c10/util/Type.h>

#include <initializer_list>
#include <sstream>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/plain_values.hpp"

// Declared here because their headers pull in most of LibTorch.
// NOLINTBEGIN(readability-redundant-declaration, bugprone-forward-declaration-namespace)
namespace torch::optim {
class OptimizerOptions;
class OptimizerParamState;
struct AdagradOptions;
struct AdamOptions;
struct AdamWOptions;
struct LBFGSOptions;
struct RMSpropOptions;
struct SGDOptions;
struct AdagradParamState;
struct AdamParamState;
struct AdamWParamState;
struct LBFGSParamState;
struct RMSpropParamState;
struct SGDParamState;
}  // namespace torch::optim
// NOLINTEND(readability-redundant-declaration, bugprone-forward-declaration-namespace)

LOVELY_BEGIN_DETAIL

template <class State, class = void>
inline constexpr bool kIsDefined = false;
template <class State>
inline constexpr bool kIsDefined<State, std::void_t<decltype(sizeof(State))>> = true;

template <class T>
inline constexpr bool kIsParameterState =
    std::is_convertible_v<const T*, const torch::optim::OptimizerParamState*>;

/// Calls `use` with the object, if it is a `Kind` and the caller has included that kind's header.
template <class Kind, class Base, class Use>
bool use_as([[maybe_unused]] const Base* object, [[maybe_unused]] Use use) {
  if constexpr (kIsDefined<Kind>) {
    if (const auto* known = dynamic_cast<const Kind*>(object)) {
      use(*known);
      return true;
    }
  }
  return false;
}

/// A program's own subclass may have more tensors than LibTorch's class has.
inline void note_subclass(const std::type_info& type, const std::string& path, Contents& contents) {
  const std::string name = c10::demangle(type.name());
  if (name.rfind("torch::optim::", 0) != 0)
    contents.unseen.push_back({path, "cannot look into the own members of " + name});
}

/// Adds what an optimizer keeps for one parameter.
template <class State>
void add_parameter_state(const State& state, const std::string& path, Contents& contents) {
  namespace optim = torch::optim;
  const auto add = [&](const std::string& name, const at::Tensor& t) {
    if (t.defined())
      contents.tensors.push_back({child_path(path, name), t, NamedTensor::Role::OptimizerState});
  };
  const auto add_each = [&](const std::string& name, const auto& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i)
      add(child_path(name, std::to_string(i)), tensors[i]);
  };
  const auto add_number = [&](const char* name, c10::IValue number) {
    if (contents.wants == Wants::Values)
      contents.values.push_back({child_path(path, name), std::move(number)});
  };
  const auto adam = [&](const auto& known) {
    add_number("step", known.step());
    add("exp_avg", known.exp_avg());
    add("exp_avg_sq", known.exp_avg_sq());
    add("max_exp_avg_sq", known.max_exp_avg_sq());
  };
  const auto adagrad = [&](const auto& known) {
    add_number("step", known.step());
    add("sum", known.sum());
  };
  const auto sgd = [&](const auto& known) { add("momentum_buffer", known.momentum_buffer()); };
  const auto rmsprop = [&](const auto& known) {
    add_number("step", known.step());
    add("square_avg", known.square_avg());
    add("momentum_buffer", known.momentum_buffer());
    add("grad_avg", known.grad_avg());
  };
  const auto lbfgs = [&](const auto& known) {
    add_number("func_evals", known.func_evals());
    add_number("n_iter", known.n_iter());
    add_number("t", known.t());
    add_number("prev_loss", known.prev_loss());
    add("d", known.d());
    add("H_diag", known.H_diag());
    add("prev_flat_grad", known.prev_flat_grad());
    add_each("old_dirs", known.old_dirs());
    add_each("old_stps", known.old_stps());
    add_each("ro", known.ro());
    if (known.al()) add_each("al", *known.al());
  };
  const optim::OptimizerParamState* base = &state;
  const bool is_known =
      use_as<optim::AdamParamState>(base, adam) || use_as<optim::AdamWParamState>(base, adam) ||
      use_as<optim::AdagradParamState>(base, adagrad) || use_as<optim::SGDParamState>(base, sgd) ||
      use_as<optim::RMSpropParamState>(base, rmsprop) ||
      use_as<optim::LBFGSParamState>(base, lbfgs);
  if (is_known) {
    contents.shared.push_back({path, "an optimizer's state"});
    note_subclass(typeid(state), path, contents);
  } else {
    add_unseen(contents, path, c10::demangle(typeid(state).name()));
  }
}

/// Adds the settings of one group. Python has a few more, which stand here with their only value.
template <class Options>
void add_settings(const Options& options, const std::string& path, Contents& contents) {
  namespace optim = torch::optim;
  const auto add = [&](std::initializer_list<std::pair<const char*, c10::IValue>> settings) {
    for (const auto& [name, value] : settings)
      contents.values.push_back({child_path(path, name), value});
  };
  const auto adam = [&](bool is_decoupled) {
    return [&add, is_decoupled](const auto& known) {
      add({{"type", is_decoupled ? "AdamW" : "Adam"},
           {"lr", known.lr()},
           {"betas.0", std::get<0>(known.betas())},
           {"betas.1", std::get<1>(known.betas())},
           {"eps", known.eps()},
           {"weight_decay", known.weight_decay()},
           {"amsgrad", known.amsgrad()},
           {"decoupled_weight_decay", is_decoupled},
           {"maximize", false}});
    };
  };
  const auto adagrad = [&](const auto& known) {
    add({{"type", "Adagrad"},
         {"lr", known.lr()},
         {"lr_decay", known.lr_decay()},
         {"weight_decay", known.weight_decay()},
         {"initial_accumulator_value", known.initial_accumulator_value()},
         {"eps", known.eps()},
         {"maximize", false}});
  };
  const auto sgd = [&](const auto& known) {
    add({{"type", "SGD"},
         {"lr", known.lr()},
         {"momentum", known.momentum()},
         {"dampening", known.dampening()},
         {"weight_decay", known.weight_decay()},
         {"nesterov", known.nesterov()},
         {"maximize", false}});
  };
  const auto rmsprop = [&](const auto& known) {
    add({{"type", "RMSprop"},
         {"lr", known.lr()},
         {"alpha", known.alpha()},
         {"eps", known.eps()},
         {"weight_decay", known.weight_decay()},
         {"momentum", known.momentum()},
         {"centered", known.centered()},
         {"maximize", false}});
  };
  const auto lbfgs = [&](const auto& known) {
    add({{"type", "LBFGS"},
         {"lr", known.lr()},
         {"max_iter", known.max_iter()},
         {"max_eval", known.max_eval()},
         {"tolerance_grad", known.tolerance_grad()},
         {"tolerance_change", known.tolerance_change()},
         {"history_size", known.history_size()},
         {"line_search_fn", known.line_search_fn()}});
  };
  const bool is_known = use_as<optim::AdamOptions>(&options, adam(false)) ||
                        use_as<optim::AdamWOptions>(&options, adam(true)) ||
                        use_as<optim::AdagradOptions>(&options, adagrad) ||
                        use_as<optim::SGDOptions>(&options, sgd) ||
                        use_as<optim::RMSpropOptions>(&options, rmsprop) ||
                        use_as<optim::LBFGSOptions>(&options, lbfgs);
  if (is_known) return note_subclass(typeid(options), path, contents);
  contents.unseen.push_back({path, "cannot look into " + c10::demangle(typeid(options).name())});
}

/// The state is keyed by the addresses of the parameters, which become their numbers here.
template <class Optimizer>
void add_optimizer(const Optimizer& optimizer, const std::string& path, Contents& contents) {
  std::vector<at::Tensor> parameters;
  for (size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    const auto& members = optimizer.param_groups()[group];
    const std::string group_path = child_path(path, "param_groups." + std::to_string(group));
    size_t index = 0;
    for (const at::Tensor& parameter : members.params()) {
      contents.tensors.push_back({group_path + ".params." + std::to_string(index++), parameter,
                                  NamedTensor::Role::Parameter,
                                  static_cast<int64_t>(parameters.size())});
      parameters.push_back(parameter);
    }
    if (contents.wants == Wants::Values && members.has_options())
      add_settings(members.options(), group_path, contents);
  }
  contents.shared.push_back({path, "an optimizer"});
  const auto& states = optimizer.state();
  std::unordered_set<const void*> reached;
  for (size_t number = 0; number < parameters.size(); ++number) {
    void* const address = parameters[number].getIntrusivePtr().get();
    auto found = states.end();
    if constexpr (std::is_pointer_v<decltype(found->first)>) {
      found = states.find(address);
    } else {
      // Older versions key it by the text of the address, which follows the locale.
      std::ostringstream text;
      text << address;
      found = states.find(text.str());
    }
    if (found == states.end() || !reached.insert(&found->second).second || !found->second) continue;
    add_parameter_state(*found->second, child_path(path, "state." + std::to_string(number)),
                        contents);
  }
  note_subclass(typeid(optimizer), path, contents);
  if (reached.size() < states.size()) {
    contents.unseen.push_back(
        {child_path(path, "state"), "some is for no parameter of the optimizer"});
  }
}

LOVELY_END_DETAIL
