#pragma once

#include <string_view>

#include "bilevel/core/monitor.hpp"
#include "bilevel/oracle/oracle.hpp"

namespace bilevel::detail {

/// What the callbacks of a run last saw, in the caller's units, and whether they asked it to stop.
template <Real T>
class Audience : public Watcher {
 public:
  Audience(const Oracle<T>& own, const Monitor<T>& monitor, const Index& stage_iterations)
      : own_(own), monitor_(monitor), stage_iterations_(stage_iterations) {}

  /// Shows `point`. F is evaluated for them alone, so that does not count.
  void show(T infeasibility, T stationarity) {
    const Index before = own_.evaluations;
    measures_ = {own_.upper_value(point), infeasibility, stationarity};
    own_.evaluations = before;
    call_back();
  }

  /// Shows another run's progress, as that of the present stage.
  void relay(const Progress<T>& seen) {
    blas::copy(own_.x(point), seen.x);
    blas::copy(own_.y(point), seen.y);
    measures_ = {seen.upper_value, seen.infeasibility, seen.stationarity};
    call_back();
  }

  bool stops() override {
    if (in_stage && monitor_.is_watched() && own_.evaluations >= seen_at_ + evaluations_unseen)
      call_back();
    return stopped_;
  }
  [[nodiscard]] bool stopped() const { return stopped_; }

  Vector<T> point;
  std::string_view stage;
  bool in_stage = false;  ///< Else in the method's loop.
  Index loop_iterations = 0;
  T penalty = 0;

 private:
  /// The most evaluations between two calls of the callbacks, give or take an inner iteration.
  static constexpr Index evaluations_unseen = 1000;

  void call_back() {
    seen_at_ = own_.evaluations;
    stopped_ = stopped_ || monitor_.stop_requested([&] {
      return Progress<T>{loop_iterations + stage_iterations_,
                         monitor_.seconds(),
                         measures_[0],
                         measures_[1],
                         measures_[2],
                         penalty,
                         own_.x(point),
                         own_.y(point),
                         stage};
    });
  }

  const Oracle<T>& own_;
  const Monitor<T>& monitor_;
  const Index& stage_iterations_;
  std::array<T, 3> measures_{};
  Index seen_at_ = 0;
  bool stopped_ = false;
};

}  // namespace bilevel::detail
