bilevel_add_programs(examples "")

# An example of one file runs with no arguments, and doubles as a test.
if(BUILD_TESTING)
  file(GLOB files CONFIGURE_DEPENDS *.cpp)
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    if(TARGET ${name} AND NOT EXISTS ${PROJECT_SOURCE_DIR}/tests/programs/${name}_test.py)
      add_test(NAME examples.${name} COMMAND ${name})
    endif()
  endforeach()
endif()
