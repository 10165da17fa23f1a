#pragma once

#include "bilevel/certificate/kinks.hpp"
#include "bilevel/certificate/pieces.hpp"
#include "bilevel/certificate/settle.hpp"
#include "bilevel/stages/descent.hpp"
#include "bilevel/stages/finish.hpp"
#include "bilevel/stages/global_search.hpp"
#include "bilevel/stages/gradient_check.hpp"
#include "bilevel/stages/implicit_descent.hpp"
#include "bilevel/stages/interior_point.hpp"
#include "bilevel/stages/penalty_finish.hpp"
#include "bilevel/stages/rivals.hpp"
#include "bilevel/stages/suited.hpp"
#include "bilevel/stages/units.hpp"

namespace bilevel {
namespace detail {

/// The other tests rest on the gradients and the follower. The one for kinks comes last, since a
/// better point is worth more than a refusal.
template <Real T, bool HasFollower = true>
void add_tests_of_assumptions(Plan<T>& plan) {
  auto& tests = plan.tests;
  if constexpr (HasFollower) tests.insert(tests.begin(), {"other replies", test_follower<T>, true});
  tests.insert(tests.begin(), {"the gradients", test_gradients<T>, true});
  tests.push_back({"kinks", test_kinks<T>, true});
  Plan<T> first;
  first.once({Event::Slow}, {"gradient check", check_gradients<T>}, From::Start);
  plan.steps.insert(plan.steps.begin(), first.steps.front());
}

template <Real T>
struct NamedStages {
  Stage<T> finish{"active-set finish", finish_on_pieces<T>};
  Stage<T> escape{"escape", detail::escape<T>};
  Stage<T> global{"global search", search_globally<T, false>};
  Stage<T> brief_global{"global search", search_globally<T, true>};
  Stage<T> descent{"descent in x", descend_in_x<T>};
  Stage<T> implicit{"implicit descent", descend_implicitly<T>};
  Stage<T> penalty{"penalty finish", finish_by_penalty<T>};
  Stage<T> units{"units", find_units<T>};
  Stage<T> origin{"origin", find_origin<T>};
  Stage<T> rivals{"rival replies", outbid_rivals<T, false>};
  Stage<T> all_rivals{"rival replies", outbid_rivals<T, true>};
  InteriorPointSteps<T> interior;
};

}  // namespace detail

/// What runs on a smooth problem. `solve` adds the seeded starts at the end.
template <Real T = double>
Plan<T> default_plan(const Traits& t, const Thresholds& sizes = thresholds) {
  using enum Event;
  const detail::NamedStages<T> s;
  const detail::Suited suits(t, sizes);
  Plan<T> plan{.method = t.convex ? "iP-DCA" : "BiC-GAFFA"};

  // Before the loop. On a tiny problem it costs next to nothing, and probing would add a fifth.
  if (suits.global_search && !suits.tiny) {
    plan.look_further({Start, Certified, Failed}, s.global, From::Start);
    plan.look_further({Warm}, s.brief_global);
  } else if (suits.global_search && detail::is_quadratic(t.degrees)) {
    plan.look_further({Certified, Failed}, s.global, From::Start);
  }
  if (const bool sniffs = !t.has_matrices(); suits.factors && (!sniffs || suits.free_reply)) {
    plan.once({Start}, s.interior({.is_first = true, .sniffs = sniffs}));
    plan.once({Warm}, s.interior({.is_first = true, .sniffs = sniffs, .stays_close = true}));
  }
  if (suits.free_reply && !suits.tiny) plan.once({Start, Warm, Slow, Close}, s.implicit);

  // To a first solution.
  if (suits.sizeable && !t.convex) plan.once({Slow}, s.units);
  if (suits.factors) plan.each({Slow, Close, Failed}, s.interior({}), From::Start);
  if (t.steep && !t.priced) plan.once({Slow, Failed}, s.descent, From::Start);
  if (t.pairs && !t.dense && !suits.huge && !t.convex) plan.look_further({Close}, s.escape);
  if (t.pieces && t.dense) plan.each({Warm, Close, Settled, Failed}, s.finish);
  if (suits.free_reply && suits.tiny) plan.once({Close}, s.implicit);
  if (!t.pieces || !t.dense) plan.each({Close}, t.pieces ? s.finish : s.penalty);
  if (t.pieces && !suits.huge)
    plan.look_further({Failed}, s.escape, t.dense ? From::Start : From::Iterate);

  // To a better one.
  if (suits.cuts) plan.each({Refuted}, s.rivals, From::Rivalled);
  if (suits.free_reply && !suits.tiny) plan.each({Refuted}, s.implicit);
  if (suits.factors) plan.each({Refuted}, s.interior({.stays_close = true}));
  if (suits.descent && (!t.pairs || t.steep)) plan.each({Refuted}, s.descent);
  if (t.pieces) plan.each({Refuted}, s.finish);
  if (suits.escape) plan.look_further({Certified}, s.escape, From::Best);
  if (suits.cuts && t.dense) plan.look_further({Certified}, s.all_rivals, From::Rivalled);
  if (t.pieces && !suits.huge) plan.once({Certified, Failed}, s.finish, From::Beaten);
  plan.each({Certified, Failed}, t.convex ? s.origin : s.units, From::Best);

  if (t.pieces) plan.tests.push_back({"the other pieces", detail::test_pieces<T>});
  plan.tests.push_back({"nearby x", detail::test_nearby<T>});
  detail::add_tests_of_assumptions(plan);
  return plan;
}

/// For functors with kinks, and for DC programs: the loop alone, which keeps its own units.
template <Real T, bool HasFollower = true>
Plan<T> plan_by_values(std::string_view method,
                       detail::Finding<T> (*nearby)(const detail::Examination<T>&)) {
  Plan<T> plan{.method = method, .tests = {{"nearby x", nearby}}};
  plan.each({Event::Certified, Event::Failed}, {"origin", detail::find_origin<T>}, From::Best);
  detail::add_tests_of_assumptions<T, HasFollower>(plan);
  return plan;
}

/// After a run on minibatches, a finish on all the rows, if the functors can use them.
template <Real T, bool FullBatch>
Plan<T> minibatch_plan([[maybe_unused]] const Traits& t) {
  Plan<T> plan{.method = "BiC-GAFFA"};
  if constexpr (FullBatch) {
    if (t.pieces) plan.once({Event::Failed}, {"active-set finish", detail::finish_on_pieces<T>});
    detail::add_tests_of_assumptions(plan);
  }
  return plan;
}

BILEVEL_PRECOMPILED(Plan<double> default_plan(const Traits&, const Thresholds&));
BILEVEL_PRECOMPILED(void detail::add_tests_of_assumptions<double, true>(Plan<double>&));
BILEVEL_PRECOMPILED(void detail::add_tests_of_assumptions<double, false>(Plan<double>&));

}  // namespace bilevel
