#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/core/types.hpp"

namespace bilevel {

/// Every size that chooses between the general solvers' algorithms, with the benchmark that set it.
/// A size counts variables and multipliers unless it says otherwise.
struct Thresholds {
  /// Newton's method with dense matrices, up to this size and this many entries of the Jacobian
  /// (sweep_solvers).
  Index dense_size = 150, dense_entries = 40'000;
  /// Above this size a path of interior points comes before those dense steps, which take ten times
  /// as long on a curved follower (truss design).
  Index interior_size = 60;
  /// Near steep bounds first-order steps crawl, and Newton's method pays for longer (logit
  /// pricing).
  Index steep_dense_size = 500;
  /// Above this many lower variables and with no lower rows, gradient steps are quicker than
  /// Newton's, in a descent in x and after iP-DCA's loop (sweep_solvers, ip_dca).
  Index descent_follower = 40;
  /// Above this many entries of x, BiC-GAFFA takes a follower without constraints for a learner,
  /// and broadens its gap function (learning).
  Index many_leaders = 10;
  /// Up to this many, a descent that ends with entries on plateaus tries again from nearer its
  /// start. Among more of them the luck evens out (learning).
  Index plateau_retries = 64;
  /// Up to this many lower variables, its slow solves get a dense factor of the Hessian (learning).
  Index factored_follower = 2000;
  /// Up to this many variables beside a NormPenalty, a Hessian that is not diagonal is held as a
  /// dense matrix (penalties).
  Index norm_dense_size = 300;
  /// Up to this many, the descent on the weights begins with a scan of their size (penalties).
  Index scanned_follower = 40;
  /// Kinks of unknown shape are searched with a dense metric, and differences in x. That is
  /// affordable up to this many lower variables and this product of the two sizes, or over a smooth
  /// or regularised follower up to this many entries of x (penalties).
  Index kinked_follower = 60, kinked_product = 200, kinked_leader = 1000;
  /// Up to this size even a single piece is searched again, since F may not be convex (bolib).
  Index tiny_size = 12;
  /// A tree over this many pairs can be exhausted; more follow the gap's path first (bolib).
  Index few_pairs = 12;
  /// That path takes Newton's steps up to this size (calamai_vicente).
  Index newton_path_size = 25;
  /// The cones of the pieces at a point are dense matrices, of up to this many entries, and their
  /// tree may pivot on this many in all (sweep_solvers, random_sweep).
  Index tangent_entries = 400'000, tangent_work = 3'000'000'000;
  /// A piece on which they show a descent takes Newton's steps up to this size (random_sweep).
  Index piece_dense_size = 600;
  /// Above this size a second search costs many times the first (sweep_solvers), and measuring the
  /// units of variables near 1 adds a tenth to a solve (synthetic).
  Index huge_size = 20'000;
  /// BiC-GAFFA's steps before it counts as slow, on a small problem and on a large one. Each of its
  /// handovers makes it four times as patient (bolib, sweep_solvers, random_sweep).
  Index small_patience = 40, large_patience = 180;
  int handovers = 4;
  /// iP-DCA's steps that choose a region before it counts as slow (ip_dca, ridge).
  Index dca_patience = 5;
  /// Up to this many variables half of the seeded starts are solved, and above it a quarter
  /// (bolib).
  Index half_of_starts = 30;
  /// Two wells of a follower that is not convex are crossed entry by entry, each trial a pass over
  /// y, up to this many entries in all: about a tenth of a second (double wells).
  Index crossing_work = 25'000'000;
  /// A sparse factor may have this many entries, which is 2 GB in double, and take this many
  /// multiplications, about ten seconds. Past either, the steps are matrix-free (large).
  Index factor_entries = 250'000'000;
  double factor_operations = 1e11;
  /// A convex solve takes this many matrix-free steps before it probes for matrices, and a run
  /// always affords derivatives of this many gradients at each point (large, learning).
  Index matrix_free_steps = 200, cheap_colours = 100;
  /// The least evaluations for each side of a known direction of least curvature: a few warm solves
  /// on a factor (large).
  Index softest_work = 200;
  /// A slope that is slight only beside F's steepest is followed, with this many evaluations for
  /// each round to show a gain (stiff valleys).
  Index valley_work = 3000;
  /// A problem that is given by matrices begins as if this many gradients had been spent (large).
  Index declared_credit = 4000;

  /// The global search takes an LP follower with an F that it can make linear up to the first size,
  /// and with any other quadratic F up to the second. With a QP follower its tableau is dense, and
  /// it takes the first kind up to the third size, and the second up to dense_size (followers).
  Index search_size = 30'000, curved_search_size = 3000;
  Index dense_search_size = 900;
  /// Its tableau is stored in up to this many tiles, or as many as the rows have entries. Past
  /// that, a factor of the basis is quicker (followers, pricing).
  Index stored_tiles = 6000;
  /// Its work in scalar operations, about half a second's, and the most for its first point.
  Index search_work = 400'000'000, first_piece_work = 20'000'000'000;

  /// It passes over a point whose multipliers add up to these multiples of both 1 + |f| and f's
  /// slopes: rows met to a few 1e-7 then leave f unsure in its fourth digit (random_sweep).
  double brittle_to_value = 300, brittle_to_slopes = 5;

  /// The share of the global search's effort that `solve_globally` spends before it turns to SCIP
  /// (linear, pricing and market problems).
  double incumbent_effort = 0.2;
  /// A matrix with more than one entry in this many is dense, and a constant one is multiplied as
  /// such if its rows have this length (structure).
  Index dense_fill = 4, dense_row_length = 16;
  /// Probing gives a sparse derivative up at this many gradients for each refresh, or this many
  /// entries, which take about 2 GB.
  Index most_colours = 1000, most_sparse_entries = 50'000'000;

  /// The multiplications that a factor of a matrix may take: what meshes and roads in the plane
  /// need, and as many as matrix-free steps have spent in vain. Random patterns fill in far more,
  /// and such steps usually suit them (large, sweep_solvers).
  [[nodiscard]] double factor_work(Index size, Index entries, double gradients) const {
    const double for_each = 8 * std::sqrt(static_cast<double>(size)) + gradients;
    return std::min(factor_operations, 5e6 + for_each * static_cast<double>(entries));
  }

  /// The evaluations that the search of nearby x may take: an eighth of those so far, and more
  /// where they are cheap, or where the run was too short to have left a saddle (synthetic).
  [[nodiscard]] constexpr Index nearby_work(Index size, Index so_far) const {
    const Index cheap = 200'000'000 / (size * size);
    return std::max(
        {so_far / 8, size <= dense_size ? cheap : std::min(cheap, so_far), 1000 - 2 * so_far});
  }

  /// The pairs that the implicit descent keeps of a follower's Hessian. On long vectors more would
  /// cost as much as the gradients that they save (learning).
  [[nodiscard]] static constexpr Index tracking_pairs(Index ny) {
    return std::clamp<Index>(400'000 / ny, 5, 60);
  }

  [[nodiscard]] constexpr bool is_dense(Index size, Index rows) const {
    return size <= dense_size && size * rows <= dense_entries;
  }
};

inline constexpr Thresholds thresholds{};

}  // namespace bilevel
