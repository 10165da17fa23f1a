# How our own tests, examples and benchmarks are compiled. None of this reaches a user's build.
option(BILEVEL_NATIVE "Compile our programs for the local instruction set" ON)
option(BILEVEL_WERROR "Treat warnings as errors" OFF)
option(BILEVEL_UNITY "Compile the files of each program as one unit" ON)
option(BILEVEL_PCH "Parse the headers once for all programs, which must have like flags" OFF)
set(BILEVEL_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(BILEVEL_CCACHE ccache)
if(BILEVEL_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${BILEVEL_CCACHE})
  if(BILEVEL_PCH)
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros)
  endif()
endif()

add_library(bilevel_settings INTERFACE)
target_link_libraries(bilevel_settings INTERFACE bilevel::bilevel)
target_include_directories(bilevel_settings INTERFACE ${PROJECT_SOURCE_DIR})
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(bilevel_settings INTERFACE
    -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${BILEVEL_WERROR}>:-Werror>)
  # g++ spends a tenth of its time on collecting garbage, unless it may keep 600 MB.
  target_compile_options(bilevel_settings INTERFACE
    $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=600000>)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native BILEVEL_HAS_MARCH_NATIVE)
  if(BILEVEL_NATIVE AND BILEVEL_HAS_MARCH_NATIVE)
    target_compile_options(bilevel_settings INTERFACE -march=native)
    # g++ 12 warns inside its own AVX intrinsics and Eigen's packet loads, where nothing is wrong.
    target_compile_options(bilevel_settings INTERFACE
      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized -Wno-array-bounds>)
  endif()
  if(BILEVEL_SANITIZE)
    target_compile_options(bilevel_settings INTERFACE
      -fsanitize=${BILEVEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(bilevel_settings INTERFACE -fsanitize=${BILEVEL_SANITIZE})
  endif()
endif()

target_link_libraries(bilevel_compiled PRIVATE bilevel_settings)
target_link_libraries(bilevel_compiled_models PRIVATE bilevel_settings)
set_target_properties(bilevel_compiled bilevel_compiled_models PROPERTIES
  CXX_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}" CXX_EXTENSIONS OFF)

if(BILEVEL_PCH AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  file(CONFIGURE OUTPUT headers.cpp CONTENT "")
  add_library(bilevel_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/headers.cpp)
  target_link_libraries(bilevel_headers PRIVATE bilevel_settings bilevel::compiled_models)
  target_precompile_headers(bilevel_headers PRIVATE <bilevel/bilevel.hpp> <iostream>)
endif()

find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(Ipopt QUIET IMPORTED_TARGET ipopt)
  pkg_check_modules(CppAD QUIET IMPORTED_TARGET cppad)
endif()
# SCIP's own package file also asks for the development files of GMP and MPFR, which we do not use.
set(scip_folders ${SCIP_ROOT} ${PROJECT_SOURCE_DIR}/build/scip)
find_path(SCIP_INCLUDE_DIR scip/scip.h HINTS ${scip_folders} PATH_SUFFIXES include)
find_library(SCIP_LIBRARY scip HINTS ${scip_folders} PATH_SUFFIXES lib)
if(SCIP_INCLUDE_DIR AND SCIP_LIBRARY)
  cmake_path(GET SCIP_LIBRARY PARENT_PATH scip_library_folder)
  add_library(bilevel_scip INTERFACE)
  if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
    # A conda environment also holds another compiler's omp.h, and the runtime that SCIP needs.
    target_compile_options(bilevel_scip INTERFACE -idirafter${SCIP_INCLUDE_DIR})
    target_link_libraries(bilevel_scip INTERFACE
      -L${scip_library_folder} -Wl,-rpath,${scip_library_folder} -lscip)
  else()
    target_include_directories(bilevel_scip INTERFACE ${SCIP_INCLUDE_DIR})
    target_link_libraries(bilevel_scip INTERFACE ${SCIP_LIBRARY})
  endif()
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

# A program links a library when one of its files has an #include that matches: PATTERN=TARGET.
set(BILEVEL_LIBRARY_BY_INCLUDE
  "support/=bilevel_test_support"
  "benchmarks/(bolib|suite)/=bilevel_suite"
  "suite/kkt_peer=bilevel_kkt_peer"
  "bilevel/models/=bilevel::compiled_models"
  "CLI/=CLI11::CLI11"
  "nlohmann/=nlohmann_json::nlohmann_json"
  "ext/ipopt=PkgConfig::Ipopt"
  "ext/cppad=PkgConfig::CppAD"
  "ext/scip=bilevel_scip"
  "ext/mpi=MPI::MPI_CXX")

# The names of the programs that can be built here, for ./run.
file(WRITE ${PROJECT_BINARY_DIR}/programs.txt "")

# bilevel_add_program(NAME FILE...) adds an executable, unless a library that it needs is missing.
function(bilevel_add_program name)
  set(includes "")
  foreach(file IN LISTS ARGN)
    file(STRINGS ${file} lines REGEX "^#include")
    string(APPEND includes "${lines}")
  endforeach()
  set(libraries bilevel_settings)
  foreach(rule IN LISTS BILEVEL_LIBRARY_BY_INCLUDE)
    string(REGEX MATCH "(.*)=(.*)" rule "${rule}")
    set(pattern ${CMAKE_MATCH_1})
    set(library ${CMAKE_MATCH_2})
    if(includes MATCHES "${pattern}")
      if(NOT TARGET ${library})
        message(STATUS "Not building ${name}: ${library} was not found")
        return()
      endif()
      list(APPEND libraries ${library})
    endif()
  endforeach()
  add_executable(${name} ${ARGN})
  file(APPEND ${PROJECT_BINARY_DIR}/programs.txt "${name}\n")
  target_link_libraries(${name} PRIVATE ${libraries} bilevel::compiled)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${BILEVEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(TARGET bilevel_headers)
    target_link_libraries(${name} PRIVATE bilevel::compiled_models)
    target_precompile_headers(${name} REUSE_FROM bilevel_headers)
  endif()
endfunction()

# bilevel_add_programs(GROUP PREFIX [EXCEPT...]) makes a program PREFIX<name> of each <name>.cpp
# and each folder <name>/ here, and a target GROUP that builds them all.
function(bilevel_add_programs group prefix)
  add_custom_target(${group})
  file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp */*.cpp)
  list(TRANSFORM entries REPLACE "[/.].*" "")
  list(REMOVE_DUPLICATES entries)
  list(REMOVE_ITEM entries "" ${ARGN})
  foreach(name IN LISTS entries)
    file(GLOB files CONFIGURE_DEPENDS ${name}.cpp ${name}.hpp ${name}/*.cpp ${name}/*.hpp)
    bilevel_add_program(${prefix}${name} ${files})
    if(TARGET ${prefix}${name})
      add_dependencies(${group} ${prefix}${name})
    endif()
  endforeach()
endfunction()

# bilevel_test_program(NAME TARGET) runs a program as a test: on two ranks if it uses MPI, which
# talk through shared memory and loopback alone.
function(bilevel_test_program name target)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  if(NOT MPI::MPI_CXX IN_LIST libraries)
    add_test(NAME ${name} COMMAND ${target})
    return()
  endif()
  add_test(NAME ${name}
           COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${target}>)
  set(environment OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
      OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      # Open MPI keeps memory of its own until the process ends.
      ASAN_OPTIONS=detect_leaks=0)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" PROCESSORS 2 TIMEOUT 120)
endfunction()
