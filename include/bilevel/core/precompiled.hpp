#pragma once

#include <Eigen/Core>

// BILEVEL_PRECOMPILED(instance) names a template's instance that bilevel::compiled builds once.
// Compilers instantiate inline functions regardless, so a class named here defines its large
// members outside its body.
#if defined(BILEVEL_COMPILING)
#define BILEVEL_PRECOMPILED(...) template __VA_ARGS__
#elif defined(BILEVEL_COMPILED)
#define BILEVEL_PRECOMPILED(...) extern template __VA_ARGS__
#else
#define BILEVEL_PRECOMPILED(...) static_assert(true)
#endif

// The same for bilevel::compiled_models.
#if defined(BILEVEL_COMPILING_MODELS)
#define BILEVEL_PRECOMPILED_MODEL(...) template __VA_ARGS__
#elif defined(BILEVEL_COMPILED_MODELS)
#define BILEVEL_PRECOMPILED_MODEL(...) extern template __VA_ARGS__
#else
#define BILEVEL_PRECOMPILED_MODEL(...) static_assert(true)
#endif

#if defined(BILEVEL_COMPILED)
namespace bilevel::detail {

/// Eigen allocates by the instruction set, so a program and a library that differ in it would free
/// each other's vectors wrongly. This makes that a link error, whose symbol says what to do.
template <int Alignment>
int give_bilevel_compiled_the_same_march_and_Eigen_flags_as_this_file();

#if !defined(BILEVEL_COMPILING)
[[maybe_unused]] static const int flags_agree =
    give_bilevel_compiled_the_same_march_and_Eigen_flags_as_this_file<EIGEN_DEFAULT_ALIGN_BYTES>();
#endif

}  // namespace bilevel::detail
#endif
