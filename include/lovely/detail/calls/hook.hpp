// The record of a run, as a feature uses it.
#pragma once

#include <memory>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/calls/model.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/types/site.hpp"

LOVELY_BEGIN_DETAIL

/// `function` is the public one that the error names, where this LibTorch cannot be watched.
LOVELY_PART_API void start_listening(const char* function, std::shared_ptr<Listener> listener);

/// Events that have begun still finish, and keep the listener alive until they do.
LOVELY_PART_API void stop_listening(const Listener* listener);

/// An exception that nothing catches unwinds no stack. In a terminate handler, this ends the
/// operator that has thrown it.
LOVELY_PART_API void abandon_running_operator();

/// From now on, calls outside TorchScript have the frames that `source` gives, unless those are
/// null.
LOVELY_PART_API void take_python_stacks(ScriptStackSource source);

/// The call that made a backward node; null if it is not known.
LOVELY_PART_API CallRef maker_of_node(NodeNumber node);

/// The module of a call, without its code. `model` may be null.
LOVELY_PART_API Site module_of(const Call& call, const Model* model);

/// The same with its code. This reads debug information, so ask only for what is shown, and hold no
/// lock.
LOVELY_PART_API Site site_of(const Call& call, const Model* model);

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/calls/hook-inl.hpp"
#include "lovely/detail/calls/site_of-inl.hpp"
#endif
