#define CATCH_CONFIG_RUNNER
#include <cstdlib>
#include <iostream>

#include "support/catch.hpp"

#ifdef BILEVEL_CATCH2_V3
#include <catch2/catch_session.hpp>
#endif

namespace {
constexpr int kSkipped = 77;
}

std::filesystem::path testing::data_folder() {
  const char* folder = std::getenv("BILEVEL_DATA");
  if (folder == nullptr || *folder == '\0') {
    std::cout << "skipped: BILEVEL_DATA is not set" << std::endl;
    std::_Exit(kSkipped);
  }
  return folder;
}

// Catch2 2 exits with its count of failures, which must never read as a skip.
int main(int argc, char** argv) {
  Catch::Session session;
#ifdef BILEVEL_CATCH2_V3
  // Later versions shuffle the cases by default, and MPI's ranks must take them in step.
  session.configData().runOrder = Catch::TestRunOrder::Declared;
#endif
  return session.run(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
