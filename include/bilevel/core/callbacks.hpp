#pragma once

#include <array>
#include <cstdio>
#include <ostream>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/monitor.hpp"

namespace bilevel {
namespace detail {

template <Real T>
void print_progress(std::ostream& stream, const char* format, const Progress<T>& progress) {
  std::array<char, 192> line{};
  std::snprintf(line.data(), line.size(), format, static_cast<long long>(progress.iteration),
                progress.seconds, static_cast<double>(progress.upper_value),
                static_cast<double>(progress.infeasibility),
                static_cast<double>(progress.stationarity), static_cast<double>(progress.penalty));
  stream << line.data();
}

}  // namespace detail

/// A callback that prints the first iteration and every `every`-th as the rows of a table.
class ProgressTable {
 public:
  explicit ProgressTable(std::ostream& stream, Index every = 10) : stream_(&stream), every_(every) {
    detail::require_at_least("ProgressTable's every", static_cast<double>(every), 1);
  }

  template <Real T>
  void operator()(const Progress<T>& progress) const {
    if (progress.iteration == 1) {
      *stream_ << "iteration    seconds              F  infeasibility  stationarity    penalty\n";
    } else if (progress.iteration % every_ != 0) {
      return;
    }
    detail::print_progress(*stream_, "%9lld %10.4f %14.6e %14.2e %13.2e %10.2e\n", progress);
  }

 private:
  std::ostream* stream_;
  Index every_;
};

/// A callback that writes a header, then every iteration as a CSV row at full precision.
class CsvTrace {
 public:
  explicit CsvTrace(std::ostream& stream) : stream_(&stream) {
    detail::require(stream.good(), "CsvTrace's stream cannot be written to");
    stream << "iteration,seconds,upper_value,infeasibility,stationarity,penalty\n";
  }

  template <Real T>
  void operator()(const Progress<T>& progress) const {
    detail::print_progress(*stream_, "%lld,%.9f,%.17g,%.17g,%.17g,%.17g\n", progress);
  }

 private:
  std::ostream* stream_;
};

}  // namespace bilevel
