option(BILEVEL_OPTIMISE_BENCHMARKS "Off to check quickly that the benchmarks compile" ON)
if(NOT BILEVEL_OPTIMISE_BENCHMARKS)
  add_compile_options(-O0)
endif()

bilevel_add_programs(benchmarks bench_ bolib suite)
