#include <bilevel/problem/autodiff.hpp>
#include <bilevel/sets/simplex.hpp>

using bilevel::Vector;

int main() {
  const auto f = bilevel::autodiff([]<class T>(const Vector<T>& x) -> T { return x.dot(x); });
  Vector<double> x = Vector<double>::Ones(4), dx(4);
  bilevel::Simplex().project(x);
  f.gradient(x, dx);
  return dx.isConstant(0.5) ? 0 : 1;
}
