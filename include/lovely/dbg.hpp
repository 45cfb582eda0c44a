// Prints a tensor in the middle of an expression.
#pragma once

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/dbg_value.hpp"
#include "lovely/summarize.hpp"

/// Prints the file, the line, the expression and its summary to stderr, and yields the value. The
/// expression is evaluated once; an lvalue stays one.
///
///     auto y = LOVELY_DBG(x.matmul(w)).relu();
///     // [train.cpp:42] x.matmul(w) = tensor[64, 10] n=640 (2.50 KiB) x∈[...
#define LOVELY_DBG(...) ::lovely::detail::dbg(__FILE__, __LINE__, #__VA_ARGS__, (__VA_ARGS__))

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/dbg-inl.hpp"
#endif
