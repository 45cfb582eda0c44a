// Build modes, and the macros that shield lovely from the flags of the file that includes it.
#pragma once

#include "lovely/version.hpp"

#if !defined(__GNUC__)
#error "lovely needs GCC or Clang: its kernels use their vector extensions"
#endif

#if defined(LOVELY_IMPLEMENTATION) && !defined(LOVELY_COMPILED)
#define LOVELY_COMPILED
#endif

// Note [Flavors]
// The linker keeps one copy of an inline function. A copy from a file built with -march=native
// would crash another file's callers on an older processor, and one built at -O0 would slow them
// down. So such flags are part of the name of each public function and of all of `detail`.
#if defined(__AVX512F__)
#define LOVELY_FLAVOR_ISA avx512
#elif defined(__AVX2__)
#define LOVELY_FLAVOR_ISA avx2
#elif defined(__AVX__)
#define LOVELY_FLAVOR_ISA avx
#elif defined(__SSE3__)
#define LOVELY_FLAVOR_ISA sse3
#elif defined(__ARM_FEATURE_SVE)
#define LOVELY_FLAVOR_ISA sve
#else
#define LOVELY_FLAVOR_ISA generic
#endif

#define LOVELY_PASTE_TOKENS(a, b) a##b
#define LOVELY_PASTE(a, b) LOVELY_PASTE_TOKENS(a, b)
#define LOVELY_QUOTE_TOKENS(...) #__VA_ARGS__
#define LOVELY_QUOTE(...) LOVELY_QUOTE_TOKENS(__VA_ARGS__)

#if defined(__OPTIMIZE__)
#define LOVELY_FLAVOR LOVELY_PASTE(LOVELY_FLAVOR_ISA, _optimized)
#else
#define LOVELY_FLAVOR LOVELY_PASTE(LOVELY_FLAVOR_ISA, _debug)
#endif

// LOVELY_API marks a function that compile-once mode builds in one file only. Its body stands in
// an -inl header, which the declaring header includes under `#if LOVELY_DEFINITIONS`.
#if defined(LOVELY_COMPILED)
#define LOVELY_API
#else
#define LOVELY_API inline __attribute__((abi_tag(LOVELY_QUOTE(LOVELY_FLAVOR))))
#endif

#if defined(LOVELY_IMPLEMENTATION) || !defined(LOVELY_COMPILED)
#define LOVELY_DEFINITIONS 1
#else
#define LOVELY_DEFINITIONS 0
#endif

// Note [Parts]
// CMake compiles the library in parts, each of which defines LOVELY_PART and includes some of the
// -inl headers. The pipeline's large private functions would be compiled again in every part that
// calls them. So they are marked LOVELY_PART_API and have -inl headers too, which a part gets only
// by naming them. In any other file they are ordinary inline functions.
#if defined(LOVELY_PART)
#define LOVELY_PART_API
#else
#define LOVELY_PART_API inline
#endif

// load.hpp has a compile-once library of its own, lovely::load, because it has dependencies.
#if defined(LOVELY_LOAD_COMPILED)
#define LOVELY_LOAD_API
#else
#define LOVELY_LOAD_API inline __attribute__((abi_tag(LOVELY_QUOTE(LOVELY_FLAVOR))))
#endif

// Keeps a function's statics single across shared libraries built with hidden visibility.
#define LOVELY_SHARED inline __attribute__((visibility("default")))

// Note [Strict arithmetic]
// -ffast-math lets the compiler assume there is no NaN and reorder the sums that keep our moments
// accurate, so `detail` switches it off. Standard functions such as std::isnan were parsed before
// that and stay unreliable: use numeric/float_bits.hpp. See
// Note [Floating-point environment].
#if defined(__clang__) && defined(__aarch64__) && !defined(LOVELY_HAS_FLOAT_CONTROL) && \
    __clang_major__ < (defined(__apple_build_version__) ? 15 : 16)
// These releases ignore the pragma on this processor, unless they get a flag that the CMake targets
// pass on.
#if (LOVELY_DEFINITIONS || defined(LOVELY_PART)) && (defined(__FAST_MATH__) || __FINITE_MATH_ONLY__)
#error \
    "with -ffast-math, lovely needs -Xclang -fexperimental-strict-floating-point -DLOVELY_HAS_FLOAT_CONTROL"
#endif
#define LOVELY_BEGIN_STRICT
#define LOVELY_END_STRICT
#elif defined(__clang__)
#define LOVELY_BEGIN_STRICT _Pragma("float_control(precise, on, push)")
#define LOVELY_END_STRICT _Pragma("float_control(pop)")
#elif __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    __GCC_IEC_559 == 0
#define LOVELY_BEGIN_STRICT _Pragma("GCC push_options") _Pragma("GCC optimize(\"no-fast-math\")")
#define LOVELY_END_STRICT _Pragma("GCC pop_options")
#else
#define LOVELY_BEGIN_STRICT
#define LOVELY_END_STRICT
#endif

// nvcc warns about the host compiler's pragmas, though it passes them on.
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)
#define LOVELY_BEGIN_HOST _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1675")
#define LOVELY_END_HOST _Pragma("nv_diagnostic pop")
#else
#define LOVELY_BEGIN_HOST
#define LOVELY_END_HOST
#endif

// Private code stands between these two, which give it its flavor and strict arithmetic. Types and
// state that files with different flags must share stand in plain `lovely::detail` instead.
#define LOVELY_BEGIN_DETAIL  \
  LOVELY_BEGIN_HOST          \
  LOVELY_BEGIN_STRICT        \
  namespace lovely::detail { \
  inline namespace LOVELY_FLAVOR {
#define LOVELY_END_DETAIL \
  }                       \
  }                       \
  LOVELY_END_STRICT       \
  LOVELY_END_HOST

// A LOVELY_KERNEL runs at full speed under g++ -O0, provided that its loop calls only LOVELY_LEAF
// functions and builtins: nothing else is inlined there. Clang has no such switch.
#if defined(__clang__) || defined(__OPTIMIZE__)
#define LOVELY_KERNEL inline
#define LOVELY_LEAF inline __attribute__((always_inline))
#else
#define LOVELY_KERNEL inline __attribute__((optimize("O2")))
#define LOVELY_LEAF inline __attribute__((always_inline, optimize("O2")))
#endif
