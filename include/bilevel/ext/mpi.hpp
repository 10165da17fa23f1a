#pragma once

#include <mpi.h>

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/ext/mpi/channel.hpp"
#include "bilevel/ext/mpi/shard.hpp"
#include "bilevel/problem/concepts.hpp"

namespace bilevel::mpi {

/// Thrown by Team::run on the ranks where nothing went wrong, with the message of one where it did.
struct RankFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <Real T, class Functor>
class Sum;

/// Ranks that each hold a shard of the data. Rank 0 alone runs the solver, and the others evaluate
/// their shards when it asks. Every decision to stop is thus made once, and holds for all.
///
/// Every rank makes the same calls of `sum` and `run`, in the same order.
class Team {
 public:
  explicit Team(MPI_Comm communicator = MPI_COMM_WORLD) : channel_(communicator) {}

  [[nodiscard]] int rank() const { return channel_.rank(); }
  [[nodiscard]] int size() const { return channel_.size(); }

  struct Rows {
    Index first, count;
  };

  /// This rank's even share of `total` rows.
  [[nodiscard]] Rows share_of(Index total) const {
    const Index first = total * rank() / size();
    return {first, total * (rank() + 1) / size() - first};
  }

  /// The sum over ranks of each one's objective, or of each one's constraints row by row. The team
  /// keeps the functor, and must outlive the sum.
  template <Real T = double, class Functor>
  Sum<T, Functor> sum(Functor local) {
    static_assert(Objective<Functor, T> || Constraints<Functor, T>,
                  "Team::sum takes an objective or constraints of (x, y); write sum<float> for "
                  "float.");
    static_assert(!Minibatch<Functor>, "Team::sum does not take minibatch functors.");
    detail::require(!running(), "Team::sum must be called before Team::run, on every rank");
    auto shard = std::make_unique<Shard<T, Functor>>(std::move(local));
    const Index fewest = channel_.least(shard->rows()), most = -channel_.least(-shard->rows());
    detail::require(fewest == most,
                    "summed constraints need the same size on every rank, but have ", fewest,
                    " to ", most, " rows");
    const Sum<T, Functor> total(*this, *shard, std::ssize(shards_));
    shards_.push_back(std::move(shard));
    return total;
  }

  /// Calls `work` on rank 0, where it may use the sums, and returns its Result (or nothing, or a
  /// plain value) on every rank. If any rank throws, they all do.
  template <class Work>
  auto run(Work&& work) {
    using Value = std::invoke_result_t<Work&>;
    if constexpr (std::is_void_v<Value>) {
      together(work);
    } else {
      Value value{};
      together([&] { value = work(); });
      channel_.share(value);
      return value;
    }
  }

 private:
  template <Real, class>
  friend class Sum;

  /// Unwinds the solver on rank 0 after a functor has thrown on any rank.
  struct Interrupted : std::exception {};

  [[nodiscard]] bool running() const { return leader_ != std::thread::id(); }

  template <class Work>
  void together(Work&& work) {
    detail::require(!running(), "Team::run cannot be nested");
    Request request;
    if (rank() == 0) {
      leader_ = std::this_thread::get_id();
      try {
        work();
      } catch (const Interrupted&) {  // The failed rank has the cause.
      } catch (...) {
        failure_ = std::current_exception();
      }
      leader_ = {};
      channel_.share(request);
    } else {
      for (channel_.share(request); request.kind != Request::Kind::Stop; channel_.share(request)) {
        shards_[request.functor]->evaluate(channel_, request, failure_);
      }
    }
    throw_if_any_failed();
  }

  void require_leader() const {
    detail::require(leader_ == std::this_thread::get_id(),
                    "a sum over ranks can be evaluated only inside Team::run, with threads = 1");
  }

  void ask(Request request) {
    channel_.share(request);
    if (!shards_[request.functor]->evaluate(channel_, request, failure_)) throw Interrupted();
  }

  void throw_if_any_failed() {
    const std::exception_ptr own = std::exchange(failure_, nullptr);
    const auto first = static_cast<int>(channel_.least(own ? rank() : size()));
    if (first == size()) return;
    std::string cause = "an unknown exception";
    try {
      if (own) std::rethrow_exception(own);
    } catch (const std::exception& error) {
      cause = error.what();
    } catch (...) {  // It has no message, and is thrown again below.
    }
    channel_.share(cause, first);
    if (own) std::rethrow_exception(own);
    throw RankFailed(detail::text("bilevel: rank ", first, " failed: ", cause));
  }

  Channel channel_;
  std::vector<std::unique_ptr<Evaluator>> shards_;
  std::thread::id leader_;
  std::exception_ptr failure_;
};

/// An objective or constraints that is summed over a Team's ranks.
template <Real T, class Functor>
class Sum {
  static constexpr bool is_objective = Shard<T, Functor>::is_objective;
  using Kind = Request::Kind;

 public:
  static constexpr bool nonsmooth = Nonsmooth<Functor>;

  Sum(Team& team, Shard<T, Functor>& shard, Index number)
      : team_(&team), shard_(&shard), number_(number) {}

  T operator()(ConstRef<T> x, ConstRef<T> y) const requires is_objective {
    return ask(Kind::Value, x, y).values()[0];
  }
  T value_and_gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx,
                       Ref<T> dy) const requires is_objective {
    dx = ask(Kind::Gradient, x, y).dx();
    dy = shard_->dy();
    return shard_->values()[0];
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const requires is_objective {
    value_and_gradient(x, y, dx, dy);
  }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, Ref<T> dy) const requires is_objective {
    dy = ask(Kind::GradientY, x, y).dy();
  }

  [[nodiscard]] Index size() const requires(!is_objective) { return shard_->rows(); }
  void operator()(ConstRef<T> x, ConstRef<T> y, Ref<T> values) const requires(!is_objective) {
    values = ask(Kind::Value, x, y).values();
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, ConstRef<T> weights, Ref<T> dx, Ref<T> dy) const
      requires(!is_objective) {
    dx = ask(Kind::Gradient, x, y, weights).dx();
    dy = shard_->dy();
  }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, ConstRef<T> weights, Ref<T> dy) const
      requires(!is_objective) {
    dy = ask(Kind::GradientY, x, y, weights).dy();
  }

 private:
  template <class... Weights>
  Shard<T, Functor>& ask(Kind kind, ConstRef<T> x, ConstRef<T> y, const Weights&... weights) const {
    team_->require_leader();
    shard_->resize(x.size(), y.size());
    shard_->x() = x;
    shard_->y() = y;
    ((shard_->weights() = weights), ...);
    team_->ask({kind, number_, x.size(), y.size()});
    return *shard_;
  }

  Team* team_;
  Shard<T, Functor>* shard_;
  Index number_;
};

}  // namespace bilevel::mpi
