#pragma once

#include <memory>

#include "benchmarks/suite/instance.hpp"
#include "benchmarks/suite/trial.hpp"

namespace suite {

/// The usual route to a bilevel program: replace the lower level by its KKT conditions, relax
/// complementarity to multiplier * slack <= t (Scholtes), and let Ipopt follow t to zero.
///
/// Ipopt gets sparse first and second derivatives, and each stage starts from the last one's
/// primal and dual point. Setting up is the constructor's work, so that `solve` can be timed alone.
class KktPeer {
 public:
  /// Ipopt's rule for its barrier parameter. The first solves more; the second is faster.
  enum class Barrier { Monotone, Adaptive };

  KktPeer(const Instance& instance, Barrier barrier);
  ~KktPeer();

  Answer solve(In x0, In y0, double time_limit = 1e6);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace suite
