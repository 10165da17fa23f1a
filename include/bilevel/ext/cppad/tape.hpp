#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>

#include "bilevel/core/types.hpp"
#include "bilevel/ext/cppad/taped.hpp"
#include "bilevel/problem/autodiff.hpp"

namespace bilevel::detail {

/// CppAD's recorder and memory pool are global, so one thread at a time may use them.
inline std::recursive_mutex& cppad_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

/// The recording of a function from `Count` blocks of variables to rows. It is made again when the
/// sizes change, when a branch goes the other way, or when the data that the function reads change.
template <Real T, std::size_t Count>
class Tape {
 public:
  Tape() { cppad_mutex(); }  // The mutex must outlive a tape that is itself static.
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() {
    const std::lock_guard lock(cppad_mutex());
    recording_.reset();
  }

  /// Writes the gradient of weights . rows at `in` to the blocks of `out`, and
  /// returns the first row. `evaluate(arguments)` fills the rows, in any type of number.
  template <class Evaluate, class... Inputs>
  T differentiate(const Evaluate& evaluate, ConstRef<T> weights, const std::array<T*, Count>& out,
                  const Inputs&... in) {
    const std::lock_guard lock(cppad_mutex());
    // Held here, the recording is dropped if the function throws.
    auto recording = std::move(recording_);
    if (!has_sizes(in...) || (recording && !gives_same_rows(evaluate))) recording.reset();
    std::size_t block = 0;
    if (!recording || !(same_bits(last_.blocks[block++], in) && ...)) {
      block = 0;
      ((last_.blocks[block++] = in), ...);
      last_.rows.resize(weights.size());
      evaluate(last_);
      if (!recording || !recording->replay(last_)) recording = record(evaluate);
    }
    recording->pull_back(weights, last_, out);
    recording_ = std::move(recording);
    return last_.rows[0];
  }

 private:
  using Point = Arguments<T, Count>;

  class Recording {
   public:
    Recording(const CppAD::vector<CppAD::AD<T>>& variables, const CppAD::vector<CppAD::AD<T>>& rows)
        : point_(variables.size()), weights_(rows.size()) {
      function_.Dependent(variables, rows);
      function_.check_for_nan(false);
    }

    /// Runs forward. False if a comparison comes out otherwise than it was recorded.
    bool replay(const Point& at) {
      // Optimising costs many replays, which a tape that is soon replaced would not pay back.
      if (++replays_ == kReplaysBeforeOptimising) {
        function_.optimize("no_conditional_skip");
        function_.check_for_nan(false);
      }
      T* next = point_.data();
      for (const Vector<T>& block : at.blocks) next = std::copy_n(block.data(), block.size(), next);
      function_.Forward(0, point_);
      return function_.compare_change_number() == 0;
    }

    void pull_back(ConstRef<T> weights, const Point& at, const std::array<T*, Count>& out) {
      std::copy_n(weights.data(), weights.size(), weights_.data());
      const CppAD::vector<T> gradient = function_.Reverse(1, weights_);
      const T* next = gradient.data();
      for (std::size_t b = 0; b < Count; next += at.blocks[b++].size()) {
        std::copy_n(next, at.blocks[b].size(), out[b]);
      }
    }

   private:
    static constexpr Index kReplaysBeforeOptimising = 20;

    CppAD::ADFun<T> function_;
    CppAD::vector<T> point_, weights_;
    Index replays_ = 0;
  };

  static bool same_bits(const Vector<T>& a, ConstRef<T> b) {
    return a.size() == 0 || std::memcmp(a.data(), b.data(), sizeof(T) * a.size()) == 0;
  }

  template <class... Inputs>
  [[nodiscard]] bool has_sizes(const Inputs&... in) const {
    std::size_t block = 0;
    return ((last_.blocks[block++].size() == in.size()) && ...);
  }

  /// A tape holds captured data as constants. A plain call at the last point, which costs far less
  /// than a replay, shows whether they have changed.
  template <class Evaluate>
  bool gives_same_rows(const Evaluate& evaluate) {
    earlier_rows_ = last_.rows;
    evaluate(last_);
    return same_bits(earlier_rows_, last_.rows);
  }

  template <class Evaluate>
  std::unique_ptr<Recording> record(const Evaluate& evaluate) {
    CppAD::vector<CppAD::AD<T>> variables, rows;
    for (const Vector<T>& block : last_.blocks) {
      for (const T entry : block) variables.push_back(entry);
    }
    CppAD::Independent(variables);
    try {
      Arguments<Taped<T>, Count> arguments;
      std::size_t next = 0;
      for (std::size_t b = 0; b < Count; ++b) {
        arguments.blocks[b].resize(last_.blocks[b].size());
        for (Taped<T>& entry : arguments.blocks[b]) entry = Taped<T>(variables[next++]);
      }
      arguments.rows.resize(last_.rows.size());
      evaluate(arguments);
      for (const Taped<T>& row : arguments.rows) rows.push_back(row.number());
      auto recording = std::make_unique<Recording>(variables, rows);
      recording->replay(last_);
      return recording;
    } catch (...) {
      CppAD::AD<T>::abort_recording();
      throw;
    }
  }

  std::unique_ptr<Recording> recording_;
  Point last_;
  Vector<T> earlier_rows_;
};

}  // namespace bilevel::detail
