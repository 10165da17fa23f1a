# Everything that CTest runs.
add_custom_target(tests)
if(TARGET examples)
  add_dependencies(tests examples)
endif()

# Adds the program NAME_test and its CTest entries. Cases that read BILEVEL_DATA get an entry of
# their own, which shows as skipped without it.
function(bilevel_add_test name)
  bilevel_add_program(${name}_test ${ARGN})
  if(NOT TARGET ${name}_test)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: a library is missing")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
    return()
  endif()
  add_dependencies(tests ${name}_test)
  # Eigen's assertions stay on. Optimising past -O1 would cost more to compile than it saves.
  if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${name}_test PRIVATE -UNDEBUG $<$<CONFIG:Release>:-O1>)
  endif()
  bilevel_test_program(${name} ${name}_test)
  foreach(file IN LISTS ARGN)
    file(STRINGS ${file} data_cases REGEX "^DATA_TEST_CASE")
    if(data_cases)
      add_test(NAME ${name}.real_data COMMAND ${name}_test [real-data])
      set_tests_properties(${name}.real_data PROPERTIES SKIP_RETURN_CODE 77)
      break()
    endif()
  endforeach()
endfunction()

# One program for each folder, but folders that instantiate the same templates share one: the
# first that is named here. In ext/, one for each file, as each needs its own library.
file(GLOB folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders ext)
foreach(group IN ITEMS "solve forms" "certificate dca gaffa lower oracle penalties structure"
                       "models data" "core algebra convex problem sets support" ${folders})
  separate_arguments(group)
  list(GET group 0 name)
  if(name IN_LIST folders)
    list(REMOVE_ITEM folders ${group})
    list(TRANSFORM group APPEND /*_test.cpp OUTPUT_VARIABLE sources)
    list(TRANSFORM group APPEND /*.hpp OUTPUT_VARIABLE headers)
    file(GLOB files CONFIGURE_DEPENDS ${sources} ${headers})
    bilevel_add_test(${name} ${files})
  endif()
endforeach()

file(GLOB files CONFIGURE_DEPENDS ext/*_test.cpp)
foreach(file IN LISTS files)
  string(REGEX REPLACE ".*/(.*)_test.cpp" "\\1" name ${file})
  bilevel_add_test(${name} ${file})
endforeach()

# programs/<name>_test.py drives the example <name> as a user would; its argument is the program.
# So does programs/<name>_<part>_test.py.
find_package(Python3 QUIET COMPONENTS Interpreter)
file(GLOB files CONFIGURE_DEPENDS programs/*_test.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE ".*/(.*)_test.py" "\\1" name ${file})
  set(program ${name})
  if(NOT TARGET ${program})
    string(REGEX REPLACE "_[^_]*$" "" program ${name})
  endif()
  if(TARGET ${program} AND Python3_FOUND)
    add_test(NAME programs.${name} COMMAND Python3::Interpreter ${file} $<TARGET_FILE:${program}>)
  endif()
endforeach()

# The ways in which a user's project gets the library. They need an Eigen that is installed.
if(Eigen3_FOUND)
  foreach(route IN ITEMS install archive fetch)
    add_test(NAME downstream.${route} COMMAND ${CMAKE_COMMAND}
      -DROUTE=${route} -DSOURCE=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${route}
      -DCOMPILER=${CMAKE_CXX_COMPILER} -DEIGEN_DIR=${Eigen3_DIR}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/downstream/check.cmake)
  endforeach()
endif()

add_test(NAME downstream.parents COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/parents
  -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/downstream/parents.cmake)

# The tests that run the compiler: code that must not compile, and the code in the docs.
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  set(syntax_check ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -DBILEVEL_COMPILED
      -DBILEVEL_COMPILED_MODELS -I${PROJECT_SOURCE_DIR}/include
      -isystem$<JOIN:$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>,$<SEMICOLON>-isystem>)
  if(TARGET bilevel_scip)
    set(scip_flags -idirafter ${SCIP_INCLUDE_DIR})
  endif()
  add_subdirectory(compile_errors)
  add_subdirectory(toolchain)

  set(missing "^$")
  foreach(rule IN LISTS BILEVEL_LIBRARY_BY_INCLUDE)
    string(REGEX MATCH "(.*)=(.*)" rule "${rule}")
    if(NOT TARGET ${CMAKE_MATCH_2})
      string(APPEND missing "|${CMAKE_MATCH_1}")
    endif()
  endforeach()
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_flags)
  if(Python3_FOUND)
    add_test(NAME docs COMMAND Python3::Interpreter
             ${CMAKE_CURRENT_SOURCE_DIR}/docs/compile_examples.py ${missing} ${syntax_check}
             ${Ipopt_CFLAGS} ${CppAD_CFLAGS} ${mpi_flags} ${scip_flags} COMMAND_EXPAND_LISTS)
    set_tests_properties(docs PROPERTIES COST 100)
  endif()
endif()
