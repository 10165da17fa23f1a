#pragma once

#include <atomic>
#include <csignal>
#include <cstdio>

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include "bilevel/core/monitor.hpp"

namespace tune {

/// While it lives, a terminal shows a progress line and Ctrl-C asks the search to stop. A second
/// Ctrl-C ends the program.
class Watcher {
 public:
  Watcher() : on_terminal_(isatty(fileno(stderr)) != 0) { std::signal(SIGINT, interrupt); }
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher() {
    std::signal(SIGINT, SIG_DFL);
    if (width_ > 0) std::fprintf(stderr, "\r%*s\r", width_ + 2, "");
  }

  bilevel::Control operator()(const bilevel::Progress<>& progress) {
    if (on_terminal_ && progress.seconds >= next_update_) {
      next_update_ = progress.seconds + 0.1;
      width_ = std::fprintf(stderr, "\riteration %5td  %7.1f s  validation error %-12.6g",
                            progress.iteration, progress.seconds, progress.upper_value);
    }
    return interrupted ? bilevel::Control::Stop : bilevel::Control::Continue;
  }

 private:
  static void interrupt(int /*signal*/) {
    interrupted = true;
    std::signal(SIGINT, SIG_DFL);
  }

  static inline std::atomic<bool> interrupted = false;
  bool on_terminal_;
  double next_update_ = 0;
  int width_ = 0;
};

}  // namespace tune
