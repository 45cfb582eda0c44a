// Finds the tensors of optimizers, under the names that Python's state dict gives them.
#pragma once

#include <c10/util/Type.h>

#include <string>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/contents.hpp"

// Declared here because their headers pull in most of LibTorch.
// NOLINTBEGIN(readability-redundant-declaration, bugprone-forward-declaration-namespace)
namespace torch::optim {
class OptimizerParamState;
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

/// Calls `use` with the state, if it is a `Kind` and the caller has included that kind's header.
template <class Kind, class State, class Use>
bool use_state_as([[maybe_unused]] const State& state, [[maybe_unused]] Use use) {
  if constexpr (kIsDefined<Kind>) {
    const torch::optim::OptimizerParamState* base = &state;
    if (const auto* known = dynamic_cast<const Kind*>(base)) {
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
  const auto adam = [&](const auto& known) {
    add("exp_avg", known.exp_avg());
    add("exp_avg_sq", known.exp_avg_sq());
    add("max_exp_avg_sq", known.max_exp_avg_sq());
  };
  const auto adagrad = [&](const auto& known) { add("sum", known.sum()); };
  const auto sgd = [&](const auto& known) { add("momentum_buffer", known.momentum_buffer()); };
  const auto rmsprop = [&](const auto& known) {
    add("square_avg", known.square_avg());
    add("momentum_buffer", known.momentum_buffer());
    add("grad_avg", known.grad_avg());
  };
  const auto lbfgs = [&](const auto& known) {
    add("d", known.d());
    add("H_diag", known.H_diag());
    add("prev_flat_grad", known.prev_flat_grad());
    add_each("old_dirs", known.old_dirs());
    add_each("old_stps", known.old_stps());
    add_each("ro", known.ro());
    if (known.al()) add_each("al", *known.al());
  };
  const bool is_known = use_state_as<optim::AdamParamState>(state, adam) ||
                        use_state_as<optim::AdamWParamState>(state, adam) ||
                        use_state_as<optim::AdagradParamState>(state, adagrad) ||
                        use_state_as<optim::SGDParamState>(state, sgd) ||
                        use_state_as<optim::RMSpropParamState>(state, rmsprop) ||
                        use_state_as<optim::LBFGSParamState>(state, lbfgs);
  if (is_known) {
    note_subclass(typeid(state), path, contents);
  } else {
    add_unseen(contents, path, c10::demangle(typeid(state).name()));
  }
}

/// The state is keyed by the addresses of the parameters, which become their numbers here.
template <class Optimizer>
void add_optimizer(const Optimizer& optimizer, const std::string& path, Contents& contents) {
  std::vector<at::Tensor> parameters;
  for (size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    size_t index = 0;
    for (const at::Tensor& parameter : optimizer.param_groups()[group].params()) {
      const std::string name =
          "param_groups." + std::to_string(group) + ".params." + std::to_string(index++);
      contents.tensors.push_back({child_path(path, name), parameter, NamedTensor::Role::Parameter});
      parameters.push_back(parameter);
    }
  }
  const auto& states = optimizer.state();
  std::unordered_set<const void*> reached;
  for (size_t number = 0; number < parameters.size(); ++number) {
    void* const address = parameters[number].getIntrusivePtr().get();
    auto found = states.end();
    if constexpr (std::is_pointer_v<decltype(found->first)>) {
      found = states.find(address);
    } else {
      found = states.find(c10::str(address));  // Older versions key it by the text of the address.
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
