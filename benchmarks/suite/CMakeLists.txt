# The test problems and their judge: compiled once, for tests and benchmarks alike.
file(GLOB files CONFIGURE_DEPENDS *.cpp ../bolib/*.cpp)
list(FILTER files EXCLUDE REGEX "kkt_peer.cpp$")
add_library(bilevel_suite STATIC EXCLUDE_FROM_ALL ${files})
target_link_libraries(bilevel_suite PUBLIC bilevel_settings)
set_target_properties(bilevel_suite PROPERTIES UNITY_BUILD ${BILEVEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)

if(TARGET PkgConfig::Ipopt)
  target_sources(bilevel_suite PRIVATE kkt_peer.cpp)
  target_link_libraries(bilevel_suite PRIVATE PkgConfig::Ipopt)
  target_compile_definitions(bilevel_suite PUBLIC BILEVEL_HAS_KKT_PEER)
endif()
