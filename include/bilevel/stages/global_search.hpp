#pragma once

#include <optional>
#include <utility>

#include "bilevel/algebra/semidefinite.hpp"
#include "bilevel/certificate/ray.hpp"
#include "bilevel/driver/run.hpp"
#include "bilevel/forms/global_search.hpp"
#include "bilevel/forms/piece_step.hpp"
#include "bilevel/forms/read_model.hpp"

namespace bilevel::detail {

/// Offers a run the best point of a GlobalSearch, if its follower is an LP or a convex QP and its F
/// is quadratic. Any other problem costs it a few gradients.
template <Real T>
class GlobalStage : private Watcher {
 public:
  /// The run must outlive it.
  explicit GlobalStage(Run<T>& run)
      : run_(run),
        o_(run.oracle()),
        reader_(o_),
        reserve_(run.monitor().deadline().remaining() / 3) {}

  /// With this share of the usual effort. With `sturdy`, it avoids brittle points.
  void search(const Vector<T>& start, double effort, bool sturdy);

 private:
  /// Part of a time limit is kept for the certificate, or for the stages that may find a point.
  bool stops() override {
    return run_.deadline().passed() || run_.monitor().deadline().remaining() < reserve_;
  }

  /// Whether a gradient in a block is the same after a move of that block alone: f's in y, as an
  /// LP's is, or F's in x, as it must be for duality to make F linear.
  [[nodiscard]] bool looks_linear(Block block, const Vector<T>& start) const {
    const auto slope_at = [&](const Vector<T>& point) {
      Vector<T> slope(o_.size());
      if (block == Block::X) {
        o_.upper_gradient(point, slope);
      } else {
        o_.gradient_y(o_.x(point), o_.y(point), o_.z(point), o_.y(slope));
      }
      return blas::copy_of(o_.part(slope, block));
    };
    Vector<T> moved = start;
    auto part = o_.part(moved, block);
    Random random(1);
    blas::generate(part, [&](Index j) {
      return part[j] + static_cast<T>(random.uniform(-1, 1)) * (1 + std::abs(part[j])) / 4;
    });
    o_.project(block, part);
    const Vector<T> before = slope_at(start);
    return blas::distance(before, slope_at(moved)) <= gradient_noise<T> * blas::norm(before);
  }

  [[nodiscard]] Vector<T> point_of(const Vector<T>& w) const {
    Vector<T> point = blas::copy_of(blas::head(w, o_.size()));
    for (const Block block : {Block::X, Block::Y, Block::Z})
      o_.project(block, o_.part(point, block));
    return point;
  }

  void offer(const QuadraticModel<T>& model, PieceOptimum<T> found, bool convex);

  Run<T>& run_;
  const Oracle<T>& o_;
  ModelReader<T> reader_;
  double reserve_;
};

template <Real T>
void GlobalStage<T>::search(const Vector<T>& start, double effort, bool sturdy) {
  const Index size = o_.size();
  const bool of_lp = size <= thresholds.dense_size || looks_linear(Block::Y, start);
  if (!of_lp && (size > thresholds.dense_search_size || !looks_linear(Block::X, start))) return;
  const std::optional<QuadraticModel<T>> model = reader_.read(run_.deadline());
  if (!model || !is_semidefinite(model->lower_hessian, o_.nx)) return;
  o_.unscaled().learnt.has_matrices = true;
  LinearKkt<T> kkt(*model);
  const bool curved = kkt.hessian.nonZeros() > 0;
  if (curved && size > (of_lp ? thresholds.curved_search_size : thresholds.dense_size)) return;
  // On a tiny problem the escape does better with an F that is not convex.
  const bool convex = is_semidefinite(kkt.hessian);
  if (kkt.pairs.empty() || (!convex && size <= thresholds.tiny_size)) return;

  const Deadline deadline = Deadline().watched_by(this);
  std::optional<GlobalSearch<T>> search(std::in_place, kkt, convex, deadline);
  LpStatus status = search->relax();
  if (status == LpStatus::Unbounded && kkt.add_duality_rows())
    status = search.emplace(kkt, convex, deadline).relax();
  if (status != LpStatus::Solved && status != LpStatus::Unbounded) return;
  // Better points turn up early where F is curved, and each node costs more.
  search->begin(o_.x(start), curved ? effort / 4 : effort);
  do {
    if (search->has_point() && run_.monitor().is_watched())
      run_.show(point_of(search->point()), 0, infinity<T>);
  } while (search->step());
  if (search->has_point()) offer(*model, search->finish(sturdy), convex);
}

template <Real T>
void GlobalStage<T>::offer(const QuadraticModel<T>& model, PieceOptimum<T> found, bool convex) {
  const Vector<T> point = point_of(found.point);
  if (found.ray.size() > 0) {
    blas::add(found.point, T(1e6) * extent(point) / max_abs(found.ray), found.ray);
    Certifier<T> certifier = run_.certifier(run_.tolerance());
    run_.unbounded =
        follow_ray(o_, certifier, point, point_of(found.point), run_.tolerance()).unbounded;
    return;
  }
  const T error = reader_.error(model, point), value = o_.upper_value(point);
  const auto to_beat = [&](T known) {
    return clearly_below(known, piece_tolerance(run_.tolerance(), true),
                         run_.solution().upper_scale);
  };
  const bool is_new = !run_.certified() || value < to_beat(run_.solution().upper_value);
  if (is_new) {
    Verdict<T> verdict = run_.certifier(run_.tolerance()).judge({point, found.residual + error});
    if (verdict.certified() && found.brittle_value < infinity<T>) {
      verdict.details = text("A brittle point with F = ", found.brittle_value,
                             " was passed over: there the least slack in the follower's rows "
                             "changes its reply.");
    }
    if (!run_.keep(std::move(verdict))) return;
  }
  const bool stands = to_beat(value) <= run_.solution().upper_value;
  if (!convex || !stands || !(error <= run_.tolerance() * run_.solution().upper_scale)) return;
  run_.searched_globally = true;
  // Functors that only look quadratic may be anything elsewhere.
  if (is_quadratic(o_.degrees) && std::same_as<T, double>)
    run_.lower_bound = std::max(run_.lower_bound, found.lower_bound);

  // Where the search's tree was cut short the certificate grows its own, unless that is too large.
  const bool is_large = o_.nz * (o_.nx + o_.ny) > thresholds.tangent_entries;
  if (found.is_optimal || (is_new && found.is_local)) {
    run_.note_pieces(Proof::Proved);
  } else if (is_new && is_large) {
    run_.note_pieces(Proof::Searched);
  }
}

/// From an earlier solution the search is brief.
template <Real T, bool Warm>
void search_globally(Run<T>& run, const Candidate<T>& from) {
  GlobalStage<T>(run).search(from.point, Warm ? 0.02 : 1, true);
}

BILEVEL_PRECOMPILED(class GlobalStage<double>);

}  // namespace bilevel::detail
