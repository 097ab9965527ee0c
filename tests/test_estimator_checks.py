"""scikit-learn's own checks, on the real classes and on an adapter that takes any matrix."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV

pytestmark = pytest.mark.filterwarnings("ignore:The items fall", "ignore:.*not seen in training")

NOT_TRIPLETS = """
    all_zero_sample_weights_error classifier_data_not_an_array classifier_not_supporting_multiclass
    classifiers_classes classifiers_one_label_sample_weights classifiers_regression_target
    classifiers_train complex_data decision_proba_consistency dtype_object estimators_dtypes
    estimators_empty_data_messages estimators_fit_returns_self estimators_nan_inf
    estimators_overwrite_params estimators_pickle fit2d_1feature fit2d_1sample fit2d_predict1d
    fit_check_is_fitted fit_idempotent n_features_in n_features_in_after_fitting
    non_transformer_estimators_n_iter pipeline_consistency positive_only_tag_during_fit
    readonly_memmap_input sample_weight_equivalence_on_dense_data sample_weights_not_an_array
    sample_weights_not_overwritten sample_weights_pandas_series sample_weights_shape
"""
EXPECTED = {f"check_{name}": "its X is not a table of comparisons" for name in NOT_TRIPLETS.split()}
EXPECTED["check_supervised_y_2d"] = "a column vector y is read without a warning"
EXPECTED["check_classifiers_one_label"] = "y of all ones is winner-first data, not a single class"


@parametrize_with_checks(
    [PairwiseMatrixFactorization(), PairwiseMatrixFactorizationCV(1, cv=2)],
    expected_failed_checks=lambda estimator: EXPECTED,
    xfail_strict=True,
)
def test_the_real_classes(estimator, check):
    check(estimator)


class AnyMatrix(PairwiseMatrixFactorization):
    """Turns a row of features into a duel between its grid square and one fixed item."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = False
        tags.target_tags.required = True
        return tags

    def _duels(self, X):
        square = np.floor(X[:, :2].astype(float)).astype(int) % 100
        return [(0, int(row @ [100, 1][: len(row)]), -1) for row in square]

    def fit(self, X, y, sample_weight=None):
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise ValueError("Only binary classification is supported.")
        classes, outcomes = np.unique(y, return_inverse=True)
        weight = np.asarray(1 if sample_weight is None else sample_weight)
        if len(classes) < 2 or (weight.shape == y.shape and len(set(y[weight > 0])) == 1):
            raise ValueError("There is only one class.")
        super().fit(self._duels(X), outcomes, sample_weight)
        self.classes_, self.n_features_in_ = classes, X.shape[1]
        return self

    def _margins(self, X):
        check_is_fitted(self)
        return super()._margins(self._duels(validate_data(self, X, reset=False)))

    def predict(self, X):
        outcomes = super().predict(X)
        return self.classes_[outcomes]

    def score(self, X, y, sample_weight=None):
        return super().score(X, np.searchsorted(self.classes_, y), sample_weight)


LEVELS = {"check_sample_weight_equivalence_on_dense_data": "the weights' unit is no evidence"}


@parametrize_with_checks([AnyMatrix()], expected_failed_checks=lambda _: LEVELS, xfail_strict=True)
def test_through_an_adapter(estimator, check):
    check(estimator)
