add_library(compiles OBJECT cases.cpp)
target_link_libraries(compiles PRIVATE bilevel_settings)
add_dependencies(tests compiles)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cases.cpp)
file(STRINGS cases.cpp cases REGEX "^#ifdef")
foreach(case IN LISTS cases)
  string(REGEX MATCH "#ifdef ([A-Z_]+) +// (.*)" case "${case}")
  string(TOLOWER ${CMAKE_MATCH_1} name)
  add_test(NAME compile_errors.${name}
           COMMAND ${syntax_check} -D${CMAKE_MATCH_1} ${CMAKE_CURRENT_SOURCE_DIR}/cases.cpp
           COMMAND_EXPAND_LISTS)
  set_tests_properties(compile_errors.${name} PROPERTIES
                       PASS_REGULAR_EXPRESSION "error: static.assert[^\n]*${CMAKE_MATCH_2}")
endforeach()
