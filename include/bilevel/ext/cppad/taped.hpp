#pragma once

#include <cppad/cppad.hpp>
#include <limits>
#include <numbers>

#include "bilevel/core/types.hpp"
#include "bilevel/problem/dual.hpp"

namespace bilevel {

/// The number that `reverse_autodiff` calls a lambda with: CppAD's, with the functions of Dual and
/// the same slopes at zero.
template <Real T>
class Taped {
 public:
  using Value = T;
  using Number = CppAD::AD<T>;
  static constexpr bool active_number = true;

  Taped() : number_(T(0)) {}
  Taped(T constant) : number_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Taped(const Number& number) : number_(number) {}

  /// The variable of the present recording that stands for a root's infinite slope at zero.
  static inline Number slope_of_roots{};

  [[nodiscard]] const Number& number() const { return number_; }

  friend Taped operator+(const Taped& a) { return a; }
  /// CppAD takes its own negation for nonlinear, so a negated sum would get a dense Hessian.
  friend Taped operator-(const Taped& a) { return Taped(a.number_ * T(-1)); }
  friend Taped operator+(const Taped& a, const Taped& b) { return Taped(a.number_ + b.number_); }
  friend Taped operator-(const Taped& a, const Taped& b) { return Taped(a.number_ - b.number_); }
  friend Taped operator*(const Taped& a, const Taped& b) { return Taped(a.number_ * b.number_); }
  friend Taped operator/(const Taped& a, const Taped& b) { return Taped(a.number_ / b.number_); }
  Taped& operator+=(const Taped& b) { return *this = *this + b; }
  Taped& operator-=(const Taped& b) { return *this = *this - b; }
  Taped& operator*=(const Taped& b) { return *this = *this * b; }
  Taped& operator/=(const Taped& b) { return *this = *this / b; }

  friend bool operator==(const Taped& a, const Taped& b) { return a.number_ == b.number_; }
  friend bool operator<(const Taped& a, const Taped& b) { return a.number_ < b.number_; }
  friend bool operator<=(const Taped& a, const Taped& b) { return a.number_ <= b.number_; }
  friend bool operator>(const Taped& a, const Taped& b) { return b < a; }
  friend bool operator>=(const Taped& a, const Taped& b) { return b <= a; }
  friend bool isfinite(const Taped& a) { return abs(a) < infinity<T>; }
  friend bool isinf(const Taped& a) { return abs(a) == infinity<T>; }
  friend bool isnan(const Taped& a) { return !isfinite(a) && !isinf(a); }

  friend Taped abs(const Taped& a) { return Taped(CppAD::abs(a.number_)); }
  friend Taped fabs(const Taped& a) { return abs(a); }
  friend Taped fmax(const Taped& a, const Taped& b) { return if_less(a, b, b, a); }
  friend Taped fmin(const Taped& a, const Taped& b) { return if_less(b, a, b, a); }

  friend Taped sqrt(const Taped& a) { return a.or_at_zero(CppAD::sqrt(a.off_zero()), a.steep()); }
  friend Taped cbrt(const Taped& a) {
    const Number base = a.off_zero();
    return a.or_at_zero(CppAD::sign(base) * CppAD::pow(CppAD::abs(base), T(1) / 3), a.steep());
  }
  friend Taped hypot(const Taped& a, const Taped& b) { return sqrt(a * a + b * b); }
  friend Taped pow(const Taped& a, const Taped& power) {
    const Number& p = power.number_;
    if (CppAD::Constant(p) && p == 1) return a;
    if (CppAD::Constant(p) && p == 2) return a * a;
    if (CppAD::Constant(p) && p == 3) return a * a * a;
    const Number zero(T(0)), one(T(1));
    const Number from_one = choose(CppAD::CompareEq, p, one, a.number_, zero);
    const Number to_zero = choose(CppAD::CompareEq, p, zero, one, Number(infinity<T>));
    const Number at_zero = choose(CppAD::CompareLt, zero, p,
                                  choose(CppAD::CompareLt, p, one, a.steep(), from_one), to_zero);
    if (!CppAD::Constant(p)) return a.or_at_zero(CppAD::pow(a.off_zero(), p), at_zero);
    return a.or_at_zero(CppAD::pow(a.off_zero(), CppAD::Value(p)), at_zero);
  }

  friend Taped exp(const Taped& a) { return Taped(CppAD::exp(a.number_)); }
  friend Taped exp2(const Taped& a) { return exp(a * std::numbers::ln2_v<T>); }
  friend Taped expm1(const Taped& a) { return Taped(CppAD::expm1(a.number_)); }
  friend Taped log(const Taped& a) { return Taped(CppAD::log(a.number_)); }
  friend Taped log2(const Taped& a) { return log(a) * std::numbers::log2e_v<T>; }
  friend Taped log10(const Taped& a) { return log(a) * std::numbers::log10e_v<T>; }
  friend Taped log1p(const Taped& a) { return Taped(CppAD::log1p(a.number_)); }
  friend Taped erf(const Taped& a) { return Taped(CppAD::erf(a.number_)); }
  friend Taped erfc(const Taped& a) { return Taped(CppAD::erfc(a.number_)); }

  friend Taped sin(const Taped& a) { return Taped(CppAD::sin(a.number_)); }
  friend Taped cos(const Taped& a) { return Taped(CppAD::cos(a.number_)); }
  friend Taped tan(const Taped& a) { return Taped(CppAD::tan(a.number_)); }
  friend Taped asin(const Taped& a) { return Taped(CppAD::asin(a.number_)); }
  friend Taped acos(const Taped& a) { return Taped(CppAD::acos(a.number_)); }
  friend Taped atan(const Taped& a) { return Taped(CppAD::atan(a.number_)); }
  friend Taped sinh(const Taped& a) { return Taped(CppAD::sinh(a.number_)); }
  friend Taped cosh(const Taped& a) { return Taped(CppAD::cosh(a.number_)); }
  friend Taped tanh(const Taped& a) { return Taped(CppAD::tanh(a.number_)); }
  friend Taped atan2(const Taped& a, const Taped& b) {
    return Taped(CppAD::atan2(a.number_, b.number_));
  }

 private:
  /// A choice by == or < that the tape makes itself at each point, so that it needs no new
  /// recording. If CppAD compared two constants, it would make the outcome a constant too.
  static Number choose(CppAD::CompareOp comparison, const Number& a, const Number& b,
                       const Number& then, const Number& otherwise) {
    if (!CppAD::Constant(a) || !CppAD::Constant(b))
      return CondExpOp(comparison, a, b, then, otherwise);
    return (comparison == CppAD::CompareEq ? a == b : a < b) ? then : otherwise;
  }
  static Taped if_less(const Taped& a, const Taped& b, const Taped& then, const Taped& otherwise) {
    return Taped(choose(CppAD::CompareLt, a.number_, b.number_, then.number_, otherwise.number_));
  }

  /// CppAD's power of a zero erases every slope that its base has from later terms, so roots and
  /// powers are taken of 1 there, and replaced.
  [[nodiscard]] Number off_zero() const {
    return choose(CppAD::CompareEq, number_, Number(T(0)), Number(T(1)), number_);
  }
  [[nodiscard]] Taped or_at_zero(const Number& result, const Number& at_zero) const {
    return Taped(choose(CppAD::CompareEq, number_, Number(T(0)), at_zero, result));
  }
  [[nodiscard]] Number steep() const { return slope_of_roots * number_; }

  Number number_;
};

}  // namespace bilevel

template <bilevel::Real T>
class std::numeric_limits<bilevel::Taped<T>> : public std::numeric_limits<T> {};
