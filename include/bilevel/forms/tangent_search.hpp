#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "bilevel/core/thresholds.hpp"
#include "bilevel/forms/multiplier_set.hpp"
#include "bilevel/forms/side_tree.hpp"
#include "bilevel/forms/tangent_cone.hpp"

namespace bilevel::detail {

/// A piece that meets a point.
template <Real T>
struct Piece {
  Sides sides{};      ///< A guess may leave some open.
  Vector<T> start{};  ///< The point in the program's variables, with multipliers of this piece.
  /// F's least slope on it, over F's scale; NaN where the piece is only a guess.
  T slope = not_a_number<T>;
};

/// What the solve of a piece shows.
enum class Gain : std::uint8_t { None, Unconfirmed, Confirmed };

enum class Tangents : std::uint8_t {
  NoDescent,  ///< Proved for every piece, if the point is stationary on its own.
  NoneFound,  ///< The search was cut short, or its model is not exact here.
  Descent,
};

/// Looks for a descent on all the pieces that meet at a point that solves the lower level. Where
/// the active rows are dependent, those are the pieces of all its multipliers, so it branches on
/// every contact. A node is closed if no multipliers suit it, or if F does not fall in its cone.
template <Real T>
class TangentSearch {
 public:
  /// Says whether F truly falls on a piece. Where the linearised constraints do not describe the
  /// piece it may not, and the search goes on.
  using Confirm = std::function<Gain(const Piece<T>&)>;

  /// `u` is in the program's variables. The references must outlive it.
  TangentSearch(const Oracle<T>& oracle, const KktProgram<T>& program,
                const ProblemScales<T>& scales, const Vector<T>& u, T tolerance,
                const Deadline& deadline, Confirm confirm)
      : scales_(scales),
        deadline_(deadline),
        confirm_(std::move(confirm)),
        active_(oracle, program, u, 4 * tolerance),
        cutoff_(-tolerance * (2 + std::sqrt(static_cast<T>(active_.primal())))),
        root_(active_.sides()) {}

  /// Call it once. After Descent, the last piece was confirmed.
  Tangents run() {
    if (active_.contacts().empty()) return Tangents::NoDescent;
    const Index rows = active_.row_count();
    if (rows > 8 && rows * active_.primal() > thresholds.tangent_entries) return guess();
    if (!active_.linearise()) return guess();
    hold_what_no_piece_releases();
    if (open_count(root_) == 0) return Tangents::NoDescent;
    cone_.emplace(active_, root_);
    if (cone_->entries() > thresholds.tangent_entries) return guess();

    SideTree tree(thresholds.tangent_work / (cone_->entries() + 2000), deadline_);
    SideTree::End end = search(tree, active_.point());
    // Curved rows give each multiplier a cone of its own, and only some can be tried.
    for (const Piece<T>& jump : jumps_) {
      if (end == SideTree::End::Found || !changes_curvature(jump.start)) continue;
      end = search(tree, jump.start) == SideTree::End::Found ? SideTree::End::Found
                                                             : SideTree::End::CutShort;
    }
    if (end == SideTree::End::Found) return Tangents::Descent;
    const bool proved = end == SideTree::End::Exhausted && refused_.empty();
    return proved ? Tangents::NoDescent : Tangents::NoneFound;
  }

 private:
  static constexpr std::size_t most_jumps = 8, most_refusals = 6;

  /// Tries to release each contact alone. With unique multipliers, that leaves the weak ones open.
  void hold_what_no_piece_releases() {
    std::vector<Contact> firm;
    for (const Contact& contact : active_.contacts()) {
      if (active_.firm_multiplier(contact) > 0) firm.push_back(contact);
    }
    if (!has_unique_multipliers(active_)) multipliers_.emplace(active_);
    while (!firm.empty() && !deadline_.passed()) {
      const Contact contact = firm.back();
      firm.pop_back();
      at(root_, contact.pair) = contact.released();
      const LpStatus status =
          multipliers_ ? multipliers_->solve(root_, deadline_) : LpStatus::Infeasible;
      at(root_, contact.pair) = status == LpStatus::Infeasible ? contact.held() : contact.open();
      if (status != LpStatus::Solved) continue;
      const auto has_multiplier = [&](const Contact& c) { return multipliers_->multiplier(c) > 0; };
      if (jumps_.size() < most_jumps)
        jumps_.push_back({decided(root_, has_multiplier), multipliers_->point()});
      std::erase_if(firm, std::not_fn(has_multiplier));
    }
  }

  /// Holds the contacts that are open at the root and `pressed`, and releases the others.
  template <std::predicate<const Contact&> Pressed>
  [[nodiscard]] Sides decided(Sides sides, const Pressed& pressed) const {
    for (const Contact& contact : active_.contacts()) {
      if (is_open(at(root_, contact.pair)))
        at(sides, contact.pair) = pressed(contact) ? contact.held() : contact.released();
    }
    return sides;
  }

  /// Without the cones, it tries the relaxation that leaves the weak contacts open, and if F falls
  /// there, the pieces that release all of them or none. Where the active gradients are
  /// independent, a descent needs only one contact on the right side, and so lies on one of the
  /// two.
  Tangents guess() {
    const Sides loose = decided(root_, [&](const Contact& c) { return !active_.is_weak(c); });
    const Sides tight = decided(root_, [](const Contact&) { return true; });
    Sides relaxed = tight;
    for (Index j = 0; j < std::ssize(relaxed); ++j) {
      if (at(loose, j) != at(tight, j)) at(relaxed, j) = at(root_, j);
    }
    const Vector<T>& u = active_.point();
    const Gain gain = loose == tight ? Gain::None : confirm_({relaxed, u});
    bool found = gain == Gain::Confirmed ||
                 (gain == Gain::Unconfirmed && (offer({loose, u}) || offer({tight, u})));
    for (const Piece<T>& jump : jumps_) found = found || offer(jump);
    return found ? Tangents::Descent : Tangents::NoneFound;
  }

  /// True if H differs at the other multipliers, in a generic combination of its rows.
  [[nodiscard]] bool changes_curvature(const Vector<T>& other) const {
    const KktProgram<T>& program = active_.program();
    Vector<T> weights = Vector<T>::Zero(program.rows());
    Random random(5);
    fill_direction<T>(random, blas::head(weights, active_.lower_size()));
    Vector<T> here(program.size());
    Vector<T> there(program.size());
    program.rows_gradient(active_.point(), weights, here);
    program.rows_gradient(other, weights, there);
    const auto primal = [&](const Vector<T>& v) { return blas::head(v, active_.primal()); };
    const T size = blas::norm(primal(here)) + scales_.lower.objective * (1 + max_abs(other));
    return blas::distance(primal(here), primal(there)) > 100 * gradient_noise<T> * size;
  }

  /// With H at the multipliers of u.
  SideTree::End search(SideTree& tree, const Vector<T>& u) {
    if (!cone_->form(u, scales_)) return SideTree::End::CutShort;
    Sides sides = root_;
    auto relax = [&](const Sides& node, std::monostate& /*start*/) { return examine(node); };
    return tree.search(sides, std::monostate{}, relax);
  }

  Fork examine(const Sides& sides) {
    if (refused_.size() >= most_refusals) return {.kind = Fork::Kind::Abandoned};
    const LpStatus met = multipliers_ ? multipliers_->solve(sides, deadline_) : LpStatus::Solved;
    Fork fork{.cost = 2 + (multipliers_ ? multipliers_->pivots() / 2 : 0)};
    if (met == LpStatus::Infeasible) return fork;
    const LpStatus status = cone_->solve(sides, cutoff_, deadline_);
    fork.cost += cone_->pivots();
    if (status == LpStatus::CutOff || (status == LpStatus::Solved && cone_->slope() >= cutoff_))
      return fork;
    fork.kind = Fork::Kind::Abandoned;
    if (met != LpStatus::Solved || status != LpStatus::Solved) return fork;

    const Contact* contact = most_violated(sides);
    if (contact == nullptr && offer(piece_of_solution(sides))) return {.kind = Fork::Kind::Found};
    // Below a refused piece there may be others.
    for (const Contact& other : active_.contacts()) {
      if (contact == nullptr && is_open(at(sides, other.pair))) contact = &other;
    }
    if (contact == nullptr) return fork;
    return {Fork::Kind::Split,
            fork.cost,
            contact->pair,
            {contact->released(), contact->held(), Side::Open}};
  }

  [[nodiscard]] bool is_pressed(const Contact& contact) const {
    return cone_->rate(contact) > 0 || (multipliers_ && multipliers_->multiplier(contact) > 0);
  }

  /// The open contact that has the most slack, among those that also have a multiplier.
  [[nodiscard]] const Contact* most_violated(const Sides& sides) const {
    const Contact* found = nullptr;
    T largest = 0;
    for (const Contact& contact : active_.contacts()) {
      if (!is_open(at(sides, contact.pair)) || !is_pressed(contact)) continue;
      if (const T slack = cone_->slack(contact); slack > largest) {
        largest = slack;
        found = &contact;
      }
    }
    return found;
  }

  /// A contact with neither slack nor multiplier is released, which leaves the piece more room.
  [[nodiscard]] Piece<T> piece_of_solution(const Sides& sides) const {
    const auto is_held = [&](const Contact& contact) {
      return at(sides, contact.pair) != contact.released() && is_pressed(contact);
    };
    return {decided(sides, is_held), multipliers_ ? multipliers_->point() : active_.point(),
            cone_->slope()};
  }

  bool offer(const Piece<T>& piece) {
    if (refused_.size() >= most_refusals || std::ranges::count(refused_, piece.sides) > 0)
      return false;
    if (confirm_(piece) == Gain::Confirmed) return true;
    refused_.push_back(piece.sides);
    return false;
  }

  const ProblemScales<T>& scales_;
  Deadline deadline_;
  Confirm confirm_;
  ActiveSet<T> active_;
  T cutoff_;  // a residual of the tolerance allows about this slope within the cone's bounds
  Sides root_;
  std::optional<MultiplierSet<T>> multipliers_;  // unless they are unique
  std::optional<TangentCone<T>> cone_;
  std::vector<Piece<T>> jumps_;  // of other multipliers than the point's
  std::vector<Sides> refused_;
};

BILEVEL_PRECOMPILED(class TangentSearch<double>);

}  // namespace bilevel::detail
