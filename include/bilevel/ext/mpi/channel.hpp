#pragma once

#include <mpi.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel::mpi {

/// Initialises MPI for its lifetime, for a program that does not do so itself.
class Environment {
 public:
  Environment() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { MPI_Finalize(); }
};

/// Collective operations on a private copy of a communicator, so that they cannot meet the
/// program's own messages. A failure of MPI itself ends the job.
class Channel {
 public:
  explicit Channel(MPI_Comm communicator) {
    int initialised = 0;
    MPI_Initialized(&initialised);
    detail::require(initialised != 0,
                    "MPI is not initialised: make a bilevel::mpi::Environment first");
    MPI_Comm_dup(communicator, &communicator_);
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    int finalised = 0;
    MPI_Finalized(&finalised);
    if (finalised == 0) MPI_Comm_free(&communicator_);
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Gives every rank the value that `root` has.
  template <class Plain>
  requires std::is_trivially_copyable_v<Plain>
  void share(Plain& value, int root = 0) const {
    MPI_Bcast(&value, sizeof(Plain), MPI_BYTE, root, communicator_);
  }

  void share(std::string& text, int root = 0) const {
    share_size(text, root);
    MPI_Bcast(text.data(), count(std::ssize(text)), MPI_CHAR, root, communicator_);
  }

  template <Real T>
  void share_entries(Vector<T>& v, Index size) const {
    MPI_Bcast(v.data(), count(size), type<T>(), 0, communicator_);
  }

  template <Real T>
  void share(Result<T>& result) const {
    const auto share_point = [&](auto& point) {
      for (Vector<T>* v : {&point.x, &point.y, &point.z}) share_vector(*v);
      share(point.upper_value);
    };
    share_point(result);
    share_vector(result.multipliers);
    share(result.status);
    share(result.message);
    share(result.penalty);
    share(result.iterations);
    share(result.seconds);
    share(result.certificate);
    share_size(result.local_solutions, 0);
    for (LocalSolution<T>& solution : result.local_solutions) share_point(solution);
  }

  /// Leaves on rank 0 the sum over ranks of the first `size` entries.
  template <Real T>
  void add_up(Vector<T>& v, Index size) const {
    MPI_Reduce(rank_ == 0 ? MPI_IN_PLACE : v.data(), rank_ == 0 ? v.data() : nullptr, count(size),
               type<T>(), MPI_SUM, 0, communicator_);
  }

  /// The least of the ranks' values, on every rank.
  [[nodiscard]] long long least(long long value) const {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG_LONG, MPI_MIN, communicator_);
    return value;
  }

  /// MPI counts entries in an int.
  static int count(Index size) {
    detail::require(size <= std::numeric_limits<int>::max(), "a message of ", size,
                    " numbers is too long for MPI");
    return static_cast<int>(size);
  }

 private:
  template <Real T>
  static MPI_Datatype type() {
    return std::same_as<T, double> ? MPI_DOUBLE : MPI_FLOAT;
  }

  template <class Container>
  void share_size(Container& container, int root) const {
    auto size = container.size();
    share(size, root);
    container.resize(size);
  }

  template <Real T>
  void share_vector(Vector<T>& v) const {
    share_size(v, 0);
    share_entries(v, v.size());
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
};

}  // namespace bilevel::mpi
