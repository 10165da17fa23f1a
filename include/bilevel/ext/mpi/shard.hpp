#pragma once

#include <cstdint>
#include <exception>
#include <utility>

#include "bilevel/core/types.hpp"
#include "bilevel/ext/mpi/channel.hpp"
#include "bilevel/problem/concepts.hpp"

namespace bilevel::mpi {

/// What rank 0 asks of every rank: one evaluation of one of the summed functors.
struct Request {
  enum class Kind : std::int64_t { Stop, Value, Gradient, GradientY };

  Kind kind = Kind::Stop;
  Index functor = 0;
  Index nx = 0, ny = 0;
};

class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// Every rank calls this at once. It keeps in `failure` what this rank's functor throws, and on
  /// rank 0 returns false if any rank's threw.
  virtual bool evaluate(const Channel& channel, const Request& request,
                        std::exception_ptr& failure) = 0;
};

/// One rank's term of a sum, an objective or constraints, and the buffers of its two messages:
/// (x, y, weights) from rank 0, and (failures, values, dy, dx) back to it.
template <Real T, class Functor>
class Shard final : public Evaluator {
 public:
  static constexpr bool is_objective = Objective<Functor, T>;

  explicit Shard(Functor functor) : functor_(std::move(functor)) {}

  [[nodiscard]] Index rows() const {
    if constexpr (is_objective) {
      return 1;
    } else {
      return detail::row_count(detail::unwrap(functor_));
    }
  }

  void resize(Index nx, Index ny) {
    nx_ = nx;
    ny_ = ny;
    Channel::count(1 + rows() + nx + ny);
    input_.resize(nx + ny + rows());
    output_.resize(1 + rows() + ny + nx);
  }

  Ref<T> x() { return input_.head(nx_); }
  Ref<T> y() { return input_.segment(nx_, ny_); }
  Ref<T> weights() { return input_.tail(rows()); }
  Ref<T> values() { return output_.segment(1, rows()); }
  Ref<T> dy() { return output_.segment(1 + rows(), ny_); }
  Ref<T> dx() { return output_.tail(nx_); }

  bool evaluate(const Channel& channel, const Request& request,
                std::exception_ptr& failure) override {
    using Kind = Request::Kind;
    resize(request.nx, request.ny);
    const bool weighted = !is_objective && request.kind != Kind::Value;
    channel.share_entries(input_, nx_ + ny_ + (weighted ? rows() : 0));
    const Index length = 1 + rows() + (request.kind == Kind::Value ? 0 : ny_) +
                         (request.kind == Kind::Gradient ? nx_ : 0);
    output_.head(length).setZero();
    try {
      evaluate_here(request.kind);
    } catch (...) {
      if (!failure) failure = std::current_exception();
      output_[0] = 1;
    }
    channel.add_up(output_, length);
    return output_[0] == 0;
  }

 private:
  void evaluate_here(Request::Kind kind) {
    const auto& f = std::as_const(detail::unwrap(functor_));
    const Eigen::Ref<const Vector<T>> at_x = x(), at_y = y();
    Ref<T> out = values(), in_x = dx(), in_y = dy();
    if constexpr (is_objective) {
      if (kind == Request::Kind::Value) {
        out[0] = f(at_x, at_y);
      } else if (kind == Request::Kind::Gradient) {
        out[0] = detail::value_and_gradient<T>(f, at_x, at_y, in_x, in_y);
      } else {
        detail::gradient_y<T>(f, in_x, in_y, at_x, at_y);
      }
    } else {
      const Eigen::Ref<const Vector<T>> by = weights();
      if (kind == Request::Kind::Value) {
        f(at_x, at_y, out);
      } else if (kind == Request::Kind::Gradient) {
        f.gradient(at_x, at_y, by, in_x, in_y);
      } else {
        detail::gradient_y<T>(f, in_x, in_y, at_x, at_y, by);
      }
    }
  }

  Functor functor_;
  Index nx_ = 0, ny_ = 0;
  Vector<T> input_, output_;
};

}  // namespace bilevel::mpi
