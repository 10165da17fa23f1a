// The source of bilevel::compiled: every instance that a header names in BILEVEL_PRECOMPILED.
#define BILEVEL_COMPILING
#include <bilevel/oracle/sparse_derivatives.hpp>
#include <bilevel/problem/check_gradient.hpp>
#include <bilevel/solve.hpp>

#if defined(BILEVEL_COMPILED)
template <>
int bilevel::detail::give_bilevel_compiled_the_same_march_and_Eigen_flags_as_this_file<
    EIGEN_DEFAULT_ALIGN_BYTES>() {
  return 0;
}
#endif
