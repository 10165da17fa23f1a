# Install rules and the CPack archive. The package holds sources only, so it suits any machine.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/bilevel)
configure_package_config_file(cmake/bilevelConfig.cmake.in bilevelConfig.cmake
                              INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(bilevelConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

install(TARGETS bilevel EXPORT bilevelTargets)
install(EXPORT bilevelTargets NAMESPACE bilevel:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/bilevelConfig.cmake
              ${PROJECT_BINARY_DIR}/bilevelConfigVersion.cmake
              cmake/Compiled.cmake cmake/compiled.cpp cmake/compiled_models.cpp
        DESTINATION ${package_folder})
install(DIRECTORY include/bilevel TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  # Nothing that is installed needs compiling.
  set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME bilevel-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/build[^/]*/")
  include(CPack)
endif()
