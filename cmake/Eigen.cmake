# Provides Eigen3::Eigen: the parent project's, the system's, or a download, in that order.
if(TARGET Eigen3::Eigen)
  return()
endif()

# Eigen's version file refuses a request from another major version, so we ask for none.
find_package(Eigen3 QUIET NO_MODULE)
if(Eigen3_FOUND)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "bilevel needs Eigen 3.4 or later, but ${Eigen3_DIR} holds "
                        "${Eigen3_VERSION}. Set Eigen3_DIR to a newer one.")
  endif()
  return()
endif()

message(STATUS "Eigen is not installed: fetching 3.4.0")
include(FetchContent)
# SOURCE_SUBDIR names a folder with no CMakeLists.txt, which keeps Eigen's own targets out.
FetchContent_Declare(eigen
  GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git GIT_TAG 3.4.0 GIT_SHALLOW ON
  SOURCE_SUBDIR headers-only)
FetchContent_MakeAvailable(eigen)
add_library(Eigen3::Eigen INTERFACE IMPORTED GLOBAL)
target_include_directories(Eigen3::Eigen INTERFACE ${eigen_SOURCE_DIR})
