// The source of bilevel::compiled_models: every instance named in BILEVEL_PRECOMPILED_MODEL.
#define BILEVEL_COMPILING_MODELS
#include <bilevel/models/hyper_cleaning.hpp>
#include <bilevel/models/lasso.hpp>
#include <bilevel/models/sparse_group_lasso.hpp>
#include <bilevel/models/svm.hpp>
