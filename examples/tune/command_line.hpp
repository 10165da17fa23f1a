#pragma once

#include <optional>

#include "examples/tune/settings.hpp"

namespace tune {

/// Exit codes.
inline constexpr int no_model = 1;
inline constexpr int bad_input = 2;

/// Fills the settings; or prints the help or a mistake, and returns the exit code.
std::optional<int> parse_command_line(int argc, char** argv, Settings& settings);

}  // namespace tune
