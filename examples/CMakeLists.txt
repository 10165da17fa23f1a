bilevel_add_programs(examples "")
# The option parser is slow to compile and never hot.
set_source_files_properties(tune/command_line.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU,Clang>>:-O1>)

# Its test trains a network, which needs the layer products unrolled under any preset.
if(TARGET gan)
  target_compile_options(gan PRIVATE $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU,Clang>>:-O3>)
  set_target_properties(gan PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endif()

# An example of one file runs with no arguments, and doubles as a test.
if(BUILD_TESTING)
  file(GLOB files CONFIGURE_DEPENDS *.cpp)
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    if(TARGET ${name} AND NOT EXISTS ${PROJECT_SOURCE_DIR}/tests/programs/${name}_test.py)
      bilevel_test_program(examples.${name} ${name})
    endif()
  endforeach()
  if(TARGET sharded_tuning)
    bilevel_test_program(examples.sharded_tuning sharded_tuning)
  endif()
endif()
