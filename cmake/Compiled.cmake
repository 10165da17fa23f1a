# The solvers and the models for double, each built with the flags of a project that links it.
if(TARGET bilevel_compiled)
  return()
endif()

foreach(bilevel_part IN ITEMS compiled compiled_models)
  add_library(bilevel_${bilevel_part} STATIC EXCLUDE_FROM_ALL
    ${CMAKE_CURRENT_LIST_DIR}/${bilevel_part}.cpp)
  add_library(bilevel::${bilevel_part} ALIAS bilevel_${bilevel_part})
  set_target_properties(bilevel_${bilevel_part} PROPERTIES
    POSITION_INDEPENDENT_CODE ON OPTIMIZE_DEPENDENCIES ON)
  # Lets the compiler inline in position-independent code.
  target_compile_options(bilevel_${bilevel_part} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
endforeach()
target_link_libraries(bilevel_compiled PUBLIC bilevel::bilevel)
target_compile_definitions(bilevel_compiled PUBLIC BILEVEL_COMPILED)
target_link_libraries(bilevel_compiled_models PUBLIC bilevel::compiled)
target_compile_definitions(bilevel_compiled_models PUBLIC BILEVEL_COMPILED_MODELS)
