# The test problems, their judge and their peer: compiled once, for tests and benchmarks alike.
file(GLOB files CONFIGURE_DEPENDS *.cpp ../bolib/*.cpp)
add_library(bilevel_suite STATIC EXCLUDE_FROM_ALL ${files})
target_link_libraries(bilevel_suite PUBLIC bilevel_settings)
set_target_properties(bilevel_suite PROPERTIES UNITY_BUILD ${BILEVEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
