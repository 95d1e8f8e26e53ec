"""The classifier as a scikit-learn estimator. Requires the extra `sklearn`."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.exceptions import ProbError
from polars_probest.execution.weights import WeightKind
from polars_probest.models.factors.decision import Costs, Priors
from polars_probest.models.selection.design import ModelChoice
from polars_probest.namespace import Prob
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import get_dtype_category, make_unique_name
from polars_probest.validation import require_extra

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402


class HistogramBayesClassifier(ClassifierMixin, BaseEstimator):
    """`df.prob.classifier` for NumPy, pandas and Polars input, with the same options.

    Frames keep their dtypes, so text, categories and missing values need no preprocessing. The
    columns of an array are named `x0`, `x1`, ... Sample weights are relative, so their scale makes
    no difference; pass `weight_kind="frequency"` if they count repeated rows. `folds` names a
    column of `X` whose groups are held out whole; that column is not a feature.

    Attributes
    ----------
    classes_
        The classes, sorted.
    classifier_
        The fitted `BayesClassifier`.

    Examples
    --------
    >>> model = HistogramBayesClassifier().fit([[0], [0], [1], [1]], ["a", "a", "b", "b"])
    >>> model.predict([[1], [0]]).tolist()
    ['b', 'a']
    """

    def __init__(
        self,
        model: ModelChoice = "auto",
        *,
        bins: IntoBins = None,
        alpha: float | None = None,
        interactions: int | None = None,
        monotone: Mapping[str, int] | None = None,
        max_bins: int | None = None,
        positive_class: object = None,
        folds: str | None = None,
        priors: Priors | None = None,
        costs: Costs | None = None,
        weight_kind: WeightKind = None,
    ) -> None:
        self.model = model
        self.bins = bins
        self.alpha = alpha
        self.interactions = interactions
        self.monotone = monotone
        self.max_bins = max_bins
        self.positive_class = positive_class
        self.folds = folds
        self.priors = priors
        self.costs = costs
        self.weight_kind = weight_kind

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifier to the features `X` and the class labels `y`."""
        features = self._convert_features(X, reset=True, y=y)
        self._text_columns = {
            n for n, dtype in features.schema.items() if get_dtype_category(dtype) == "text"
        }
        labels = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        labels = column_or_1d(labels, warn=True)
        check_consistent_length(features, labels)
        target = _convert_column(make_unique_name("y", features.columns), labels)
        self.classes_ = np.sort(labels[target.arg_unique().to_numpy()])
        # The labels are duplicated, since all-distinct labels trigger a regression warning.
        check_classification_targets(np.tile(self.classes_, 2))
        frame, weight_column, weight_kind = features.with_columns(target), None, self.weight_kind
        if sample_weight is not None:
            row_weights = _validate_sample_weight(sample_weight, labels)
            weight_column = make_unique_name("sample_weight", frame.columns)
            frame = frame.with_columns(pl.Series(weight_column, row_weights))
            weight_kind = weight_kind or "survey"
        options = self.get_params() | {"weights": weight_column, "weight_kind": weight_kind}
        feature_names = [name for name in features.columns if name != self.folds]
        self.classifier_ = Prob(frame).classifier(target.name, feature_names, **options)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the lowest expected cost for each row of `X`."""
        features = self._convert_features(X, reset=False)
        name = make_unique_name("prediction", features.columns)
        predictions = self.classifier_.predict(features, name=name)[name]
        class_indices = predictions.replace_strict(
            self.classifier_.classes, self._get_class_indices()
        )
        return self.classes_[class_indices.to_numpy()]  # type: ignore[no-any-return]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the class probabilities of `X`, with one column for each of `classes_`."""
        features = self._convert_features(X, reset=False)
        # `prefix` is longer than every feature name, so the new columns cannot collide.
        prefix = "_" * (1 + max(map(len, features.columns)))
        class_columns = self.classifier_.predict_proba(features, prefix=prefix)[:, features.width :]
        # A class with total weight 0 is absent from `classifier_` and gets probability 0.
        probabilities = np.zeros((features.height, len(self.classes_)), order="F")
        for class_index, column in zip(self._get_class_indices(), class_columns, strict=True):
            probabilities[:, class_index] = column.to_numpy()
        return probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _get_class_indices(self) -> list[int]:
        return np.searchsorted(self.classes_, self.classifier_.classes).tolist()  # type: ignore[no-any-return]

    def _convert_features(self, X: Any, *, reset: bool, y: Any = "no_validation") -> pl.DataFrame:
        if not reset:
            check_is_fitted(self)
        if hasattr(X, "__arrow_c_stream__") and not hasattr(X, "iloc"):
            # Any Arrow table keeps its column names and dtypes.
            X = pl.DataFrame(X)
        elif not hasattr(X, "iloc"):
            # NumPy would convert all items of a list to strings if one of them is a string.
            dtype = object if isinstance(X, list | tuple) else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        elif len(X.shape) != 2:
            raise ProbError("`X` must have one column per feature; use `to_frame` on a Series")
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        feature_names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        if isinstance(X, pl.DataFrame):
            return X.rename(dict(zip(X.columns, feature_names, strict=True)))
        indexer = X if isinstance(X, np.ndarray) else X.iloc
        # A column that was text in `fit` is converted to text regardless of its dtype in `X`.
        text_columns = set() if reset else self._text_columns
        return pl.DataFrame(
            [
                _convert_column(n, indexer[:, i], n in text_columns)
                for i, n in enumerate(feature_names)
            ]
        )


def _convert_column(name: str, values: Any, is_text: bool = False) -> pl.Series:
    """Convert `values`, a NumPy array or pandas Series, to Polars. `is_text` forces text."""
    if values.dtype.name == "category":
        levels = _convert_column(name, values.cat.categories.to_series(), is_text=True)
        codes = pl.Series(values.cat.codes.to_numpy())
        return levels.gather(codes.set(codes < 0, None))
    if values.dtype.kind in "mM":
        # Polars has no unit coarser than a millisecond.
        dtype = re.sub(r"\[[YMWDhms](?=[],])", "[ms", str(values.dtype))
        values = values if dtype == str(values.dtype) else values.astype(dtype)
    if values.dtype == object or str(values.dtype).startswith(("period", "interval", "Sparse")):
        column = _convert_objects(np.asarray(values, object))
    else:
        column = pl.Series(values)
    if column.dtype.is_float() and (is_text or column.is_nan().all()):
        column = column.fill_nan(None)
    if column.null_count() == len(column):
        # The pandas dtype of an all-null column is arbitrary, so use Null.
        return pl.repeat(None, len(column), eager=True).alias(name)
    if is_text and get_dtype_category(column.dtype) != "text":
        levels = column.drop_nulls().unique()
        column = column.replace_strict(
            levels, [*map(_format_level, levels)], return_dtype=pl.String
        )
    return column.alias(name)


def _convert_objects(values: NDArray[Any]) -> pl.Series:
    items = [None if _is_missing(value) else value for value in values.tolist()]
    item_types = {type(value) for value in items} - {type(None)}
    if all(issubclass(item_type, Real | np.bool_) for item_type in item_types):
        return pl.Series(
            [v.item() if isinstance(v, np.generic) else v for v in items], strict=False
        )
    if len(item_types) == 1 and (column := pl.Series(items)).dtype != pl.Object:
        return column
    return pl.Series(
        [None if value is None else _format_level(value) for value in items], dtype=pl.String
    )


def _is_missing(value: object) -> bool:
    """Return whether `value` is NaN, NaT or `pd.NA`, for which `!=` returns no boolean."""
    is_unequal = value != value
    return not isinstance(is_unequal, bool | np.bool_) or bool(is_unequal)


def _format_level(value: object) -> str:
    """Format `value`, with 3.0 as "3", since pandas casts integer columns with nulls to float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _validate_sample_weight(sample_weight: Any, labels: NDArray[Any]) -> NDArray[np.float64]:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(labels), sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != labels.shape:
        raise ProbError(f"`sample_weight` must have shape {labels.shape}; got {weights.shape}")
    if not weights.any():
        raise ProbError("`sample_weight` is all zero; give at least one row a positive weight")
    return weights  # type: ignore[no-any-return]
