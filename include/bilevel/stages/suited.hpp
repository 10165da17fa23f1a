#pragma once

#include "bilevel/oracle/traits.hpp"

namespace bilevel::detail {

/// Which kinds of stage suit a problem.
struct Suited {
  Suited(const Traits& t, const Thresholds& sizes) {
    tiny = t.size() <= sizes.tiny_size;
    sizeable = !t.dense || (t.size() > sizes.interior_size && !t.steep);
    huge = t.size() > sizes.huge_size;
    cuts = t.pieces && !t.minimax && !t.convex;
    global_search = cuts && t.pairs && !t.steep && t.nx > 0 && t.size() <= sizes.search_size;
    descent = !t.minimax && !t.priced && t.nx > 0 && (t.upper_rows == 0 || t.steep);
    free_reply = descent && t.pieces && !t.pairs && t.nz == 0 &&
                 (!t.convex || t.ny > sizes.descent_follower);
    factors = t.pieces && sizeable && !t.minimax && t.ny > 0;
    escape = t.pieces && t.dense && (t.pairs || tiny) && !(t.steep && t.inequalities == 0);
  }

  bool tiny, sizeable, huge;
  /// Rows can be added against the better replies of a follower that is not convex.
  bool cuts;
  /// The follower may be an LP or a QP.
  bool global_search;
  /// On F(x, y*(x)). The search over the pieces serves upper rows better, where it can be trusted.
  bool descent;
  /// With no constraint on y, a dozen gradients of f give a step in x.
  bool free_reply;
  /// Newton's method on a sparse factor, wherever the problem's matrices can be had.
  bool factors;
  /// A branch and bound over the pieces is cheap enough to follow each first solution.
  bool escape;
};

/// A problem's size beside the thresholds that shape its plan.
inline std::string describe_size(const Layout& layout, const Thresholds& sizes) {
  return text("  for ", layout.size(), " variables and multipliers, by the thresholds: tiny to ",
              sizes.tiny_size, ", interior points above ", sizes.interior_size, ", dense to ",
              sizes.dense_size, ", no escape above ", sizes.huge_size, ", no global search above ",
              sizes.search_size, "\n");
}

}  // namespace bilevel::detail
