#include "examples/tune/fit.hpp"

#include "bilevel/models/hyper_cleaning.hpp"
#include "bilevel/models/lasso.hpp"
#include "bilevel/models/sparse_group_lasso.hpp"
#include "bilevel/models/svm.hpp"

namespace tune {
namespace {

constexpr const char* squared_loss = "half the mean squared residual";

/// One search: the training rows, then any validation rows.
template <class Data>
class Search {
 public:
  Search(const Input<Data>& input, const Settings& settings, const bilevel::Callback<>& callback)
      : input_(input), settings_(settings), callback_(callback) {
    if (!input.validation) return;
    stacked_ = {bilevel::stack_rows(input.train.features, input.validation->features),
                bilevel::stack_rows(input.train.response, input.validation->response)};
  }

  [[nodiscard]] Fit svm() const {
    auto options = shared_options<bilevel::SvmOptions<>>();
    options.w_max = settings_.w_max;
    options.min_rows_per_feature =
        settings_.min_rows_per_feature.value_or(options.min_rows_per_feature);
    const auto model = bilevel::select_svm(data().features, data().response, options);
    const auto& found = model.hyperparameters;
    return {model, "mean hinge", {{"lambda", found.lambda}, {"w_bar", found.w_bar}}};
  }

  [[nodiscard]] Fit lasso() const {
    auto options = shared_options<bilevel::LassoOptions<>>();
    options.intercept = !settings_.no_intercept;
    options.per_feature = settings_.per_feature;
    const auto model = bilevel::select_lasso(data().features, data().response, options);
    const auto& found = model.hyperparameters;
    Fit fit{model, squared_loss, {{"lambda", found.lambda}}};
    if (options.per_feature)
      fit.hyperparameters.push_back({"feature_lambda", found.feature_lambda});
    return fit;
  }

  [[nodiscard]] Fit sparse_group_lasso() const {
    auto options = shared_options<bilevel::SparseGroupLassoOptions<>>();
    options.intercept = !settings_.no_intercept;
    if (settings_.solver == "ipdca") options.solver = bilevel::RegressionSolver::IpDca;
    if (settings_.solver == "gaffa") options.solver = bilevel::RegressionSolver::BicGaffa;
    const auto model = bilevel::select_sparse_group_lasso(data().features, data().response,
                                                          input_.groups, options);
    const auto& found = model.hyperparameters;
    return {model,
            squared_loss,
            {{"group_lambda", found.group_lambda}, {"l1_lambda", found.l1_lambda}}};
  }

  [[nodiscard]] Fit clean() const {
    auto options = shared_options<bilevel::CleaningOptions<>>();
    options.flip_rate = settings_.flip_rate;
    options.prior = settings_.prior.value_or(options.prior);
    auto model = bilevel::clean_labels(data().features, data().response, options);
    auto& weights = model.hyperparameters.weights;
    if (model.usable()) weights.conservativeResize(input_.train.rows());
    return {model, "mean logistic loss", {{"weights", weights}}, model.suspects, model.scales};
  }

 private:
  [[nodiscard]] const Data& data() const { return input_.validation ? stacked_ : input_.train; }

  template <class Options>
  [[nodiscard]] Options shared_options() const {
    Options options;
    options.tolerance = settings_.tolerance.value_or(options.tolerance);
    options.max_iterations = settings_.max_iterations.value_or(options.max_iterations);
    options.time_limit = settings_.time_limit.value_or(options.time_limit);
    options.callbacks = {callback_};
    options.folds = settings_.folds;
    options.shuffle = !settings_.no_shuffle;
    options.seed = settings_.seed;
    options.threads = settings_.threads;
    if (input_.validation) {
      options.splits = {bilevel::holdout_split(input_.train.rows(), input_.validation->rows())};
    }
    return options;
  }

  const Input<Data>& input_;
  const Settings& settings_;
  const bilevel::Callback<>& callback_;
  Data stacked_;
};

}  // namespace

template <class Data>
Fit fit_model(const Input<Data>& input, const Settings& settings,
              const bilevel::Callback<>& callback) {
  const Search search(input, settings, callback);
  if (settings.model == "svm") return search.svm();
  if (settings.model == "lasso") return search.lasso();
  if (settings.model == "sgl") return search.sparse_group_lasso();
  return search.clean();
}

template Fit fit_model(const Input<DenseData>&, const Settings&, const bilevel::Callback<>&);
template Fit fit_model(const Input<SparseData>&, const Settings&, const bilevel::Callback<>&);

}  // namespace tune
