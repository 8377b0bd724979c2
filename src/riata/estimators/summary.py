"""The summary of a fitted model, as text, HTML or a data frame, and its importances."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from riata.models import FittedModel
from riata.models.path import CVPath, TrainingStatistics
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.target import TargetEncoder, normalize_label
from riata.preprocessing.terms import CategoricalTerm, NumericTerm, PolynomialTerm
from riata.spec import CRITERION_TITLES, AlphaScale
from riata.utils.formatting import escape_unprintable, format_count, format_list, format_number
from riata.utils.typing import DataFrame, FloatArray

DEFAULT_MAX_TERMS = 40
MAX_LISTED_DROPPED_FEATURES = 12
COLUMN_HEADERS = ("feature", "coefficient", "standardized")


class SummaryTerm(NamedTuple):
    """A nonzero coefficient."""

    feature: str
    coefficient: float
    standardized: float  # the effect of one standard deviation of the feature
    outcome: Hashable = None  # the class or target, if there are several


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of ``model.summary()``. It prints as text, or as a table in a notebook.

    Parameters
    ----------
    terms, dropped, intercept, alpha, l1_ratio, alpha_scale, facts, notes
        See the attributes.

    Attributes
    ----------
    terms : list of (feature, coefficient, standardized, outcome)
        The nonzero coefficients, by descending absolute standardized value. With several classes
        or targets, ``outcome`` is the one that the coefficient belongs to.
    dropped : list of str
        The features whose coefficients are all zero.
    intercept : float, dict or None
        A dict by class or target if there are several, and None for a Cox model.
    alpha, l1_ratio : float
        The penalty.
    alpha_scale : {"mean", "sum"}
        Whether alpha weighs the penalty against the mean loss or the summed loss.
    facts : dict of str to str
        Descriptions of the model, its penalty, and how that was selected.
    notes : list of str
        The columns that were excluded and the values that were imputed.

    Examples
    --------
    >>> import riata
    >>> summary = riata.Lasso(alpha=0.1).fit([[0, 1], [1, 0], [2, 1]], [0, 1, 2]).summary()
    >>> summary.terms[0].feature, summary.dropped
    ('x0', ['x1'])
    """

    terms: list[SummaryTerm]
    dropped: list[str]
    intercept: float | dict[Hashable, float] | None
    alpha: float
    l1_ratio: float
    alpha_scale: AlphaScale
    facts: dict[str, str]
    notes: list[str]

    def to_frame(self, library: str | None = None) -> DataFrame:
        """Return a data frame with a row for each term, and then for each dropped feature.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, optional
            None selects the first of these that is installed.

        Returns
        -------
        data frame
            The columns "feature", "coefficient", "standardized" and, for several outputs, "for".

        Examples
        --------
        >>> import riata
        >>> summary = riata.Ridge().fit([[0], [1]], [0, 1]).summary()
        >>> summary.to_frame("pyarrow").column_names
        ['feature', 'coefficient', 'standardized']
        """
        library = library or next(filter(find_spec, ["pandas", "polars", "pyarrow"]))
        rows = [*self.terms, *(SummaryTerm(name, 0.0, 0.0) for name in self.dropped)]
        columns = dict(zip(self._headers, map(list, zip(*rows, strict=True)), strict=False))
        return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]

    def to_text(self, most: int | None = DEFAULT_MAX_TERMS) -> str:
        """Return the printed form.

        Parameters
        ----------
        most : int or None, default=40
            The maximum number of terms. None lists all.

        Returns
        -------
        str
            The facts, the table of coefficients and the notes.

        Examples
        --------
        >>> import riata
        >>> print(riata.Ridge().fit([[0], [1]], [0, 1]).summary().to_text().splitlines()[1])
        Penalty:  ridge, alpha = 1 (against the summed loss)
        """
        rows = [
            [escape_unprintable(value) for value in row]
            for row in [self._headers, *self._format_rows(most)]
        ]
        name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = [
            "  ".join(
                [name.ljust(name_width), *map(str.rjust, values, widths, strict=True)]
            ).rstrip()
            for name, *values in rows
        ]
        facts = [f"{topic + ':':<10}{fact}" for topic, fact in self.facts.items()]
        lines = [*facts, "", *table, "", *self._format_footnotes(most)]
        return "\n".join(map(escape_unprintable, lines)).rstrip()

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        facts = (f"<b>{topic}:</b> {escape(fact)}" for topic, fact in self.facts.items())
        header = _format_html_row(self._headers, "th")
        body = "".join(_format_html_row(row, "td") for row in self._format_rows(DEFAULT_MAX_TERMS))
        footnotes = map(escape, self._format_footnotes(DEFAULT_MAX_TERMS))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{"<br>".join(facts)}</p>'
            f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(footnotes)}</p></div>"
        )

    @property
    def _headers(self) -> tuple[str, ...]:
        return (*COLUMN_HEADERS, "for") if isinstance(self.intercept, dict) else COLUMN_HEADERS

    def _format_rows(self, max_terms: int | None) -> list[tuple[str, ...]]:
        rows = [
            (feature, format_number(coefficient), format_number(standardized), str(outcome))
            for feature, coefficient, standardized, outcome in self.terms[:max_terms]
        ]
        intercepts = self.intercept if isinstance(self.intercept, dict) else {None: self.intercept}
        rows += [
            ("(intercept)", format_number(intercept), "", str(outcome))
            for outcome, intercept in list(intercepts.items())[:max_terms]
            if intercept is not None
        ]
        return [row[: len(self._headers)] for row in rows]

    def _format_footnotes(self, max_terms: int | None) -> list[str]:
        footnotes = []
        if max_terms is not None and len(self.terms) > max_terms:
            hidden = format_count(len(self.terms) - max_terms, "smaller coefficient")
            footnotes.append(f"Not shown: {hidden}.")
        if self.dropped:
            max_names = len(self.dropped) if max_terms is None else MAX_LISTED_DROPPED_FEATURES
            names = format_list(self.dropped, max_names)
            footnotes.append(f"Dropped by the penalty ({len(self.dropped):,}): {names}.")
        return footnotes + self.notes


def create_summary(model: FittedModel) -> Summary:
    """Return the summary of `model`."""
    training = model.training
    names = training.feature_encoder.feature_names
    outcomes: Sequence[Hashable] = training.target_encoder.output_labels or [None]
    coef = np.atleast_2d(model.coef)
    standardized = coef * training.feature_std
    terms = [
        SummaryTerm(
            names[feature],
            float(coef[output, feature]),
            float(standardized[output, feature]),
            outcomes[output],
        )
        for output, feature in np.argwhere(coef).tolist()
    ]
    intercept: float | dict[Hashable, float] | None = None
    if model.intercept.ndim:
        intercept = dict(zip(outcomes, model.intercept.tolist(), strict=True))
    elif training.family.has_intercept:
        intercept = float(model.intercept)
    is_selected = coef.any(axis=0)
    facts = {
        "Model": (
            f"{_describe_family(training.target_encoder)}, fitted on "
            f"{format_count(training.row_count, 'row')}; "
            f"{is_selected.sum():,} of {len(names):,} features kept"
        ),
        "Penalty": describe_penalty(training, model.alpha, model.l1_ratio, training.alpha_scale),
        "Chosen": _describe_selection(model.cv_path),
    }
    return Summary(
        sorted(terms, key=lambda term: -abs(term.standardized)),
        [names[feature] for feature in np.flatnonzero(~is_selected)],
        intercept,
        model.alpha,
        model.l1_ratio,
        training.alpha_scale,
        facts,
        _describe_preprocessing(training.feature_encoder),
    )


def compute_feature_importances(model: FittedModel) -> FloatArray:
    """Return the standard deviation of each input column's effect, as a fraction of their sum."""
    training = model.training
    encoder = training.feature_encoder
    coef = model.coef.reshape(-1, encoder.feature_count).T
    if training.family.is_classification and training.family.n_outputs > 1:
        coef = coef - coef.mean(axis=1, keepdims=True)  # softmax ignores a common term
    if encoder.is_plain:
        variances = ((coef * training.feature_std[:, None]) ** 2).sum(axis=1)
    else:
        by_column = dict.fromkeys(encoder.column_names, 0.0)
        for columns, variance in _iter_effect_variances(training, coef):
            for column in set(columns):
                by_column[column] += variance
        variances = np.array(list(by_column.values()))
    deviations = np.sqrt(variances)
    return np.asarray(deviations / (deviations.sum() or 1.0))


def _iter_effect_variances(
    training: TrainingStatistics, coef: FloatArray
) -> Iterator[tuple[Sequence[str], float]]:
    """Split the linear predictor into uncorrelated effects. Yield their columns and variances."""
    encoder = training.feature_encoder
    monomials: dict[tuple[str, ...], FloatArray] = {}
    for term, span in encoder.term_slices:
        if isinstance(term, CategoricalTerm):
            effects = term.compute_level_effects(coef[span])
            squares = ((effects[:-1] - effects[-1]) ** 2).sum(axis=1)
            yield term.source_columns, float(squares @ term.frequencies)
        elif encoder.degree > 1 and isinstance(term, NumericTerm | PolynomialTerm):
            monomials.update(zip(term.iter_feature_sources(), coef[span], strict=True))
        else:  # a column that is imputed with its mean is uncorrelated with its indicator
            squares = ((coef[span] * training.feature_std[span, None]) ** 2).sum(axis=1)
            yield from zip(term.iter_feature_sources(), squares.tolist(), strict=True)
    if monomials:
        yield from _iter_polynomial_variances(training, monomials)


def _iter_polynomial_variances(
    training: TrainingStatistics, monomials: dict[tuple[str, ...], FloatArray]
) -> Iterator[tuple[Sequence[str], float]]:
    """Yield the variance of each term of a polynomial's expansion in Legendre polynomials.

    Raw powers are correlated, and their coefficients depend on each column's origin. These terms
    are uncorrelated for independent, uniform columns with the training means and deviations.
    """
    encoder = training.feature_encoder
    orders = np.arange(1, encoder.degree + 1)
    recurrence = np.diag(orders * np.sqrt(3 / (4 * orders**2 - 1)), 1)
    expansions = {}  # [column][power, order]: the coefficient of an orthonormal polynomial
    for column, mean in encoder.fill_values.items():
        std = training.feature_std[encoder.feature_indices[column]]
        multiplication = mean * np.eye(len(recurrence)) + std * (recurrence + recurrence.T)
        powers = [np.eye(len(recurrence))[0]]
        for _ in orders:
            powers.append(multiplication @ powers[-1])
        expansions[column] = np.array(powers)
    totals: dict[frozenset[tuple[str, int]], FloatArray] = defaultdict(lambda: np.zeros(1))
    for factors, coef in monomials.items():
        exponents = Counter(factors)
        for term_orders in product(*(range(exponent + 1) for exponent in exponents.values())):
            pairs = list(zip(exponents, term_orders, strict=True))
            factor = math.prod(expansions[name][exponents[name], order] for name, order in pairs)
            key = frozenset((name, order) for name, order in pairs if order)
            totals[key] = totals[key] + factor * coef
    for key, total in totals.items():
        yield [name for name, _ in key], float(total @ total)


def describe_penalty(
    training: TrainingStatistics, alpha: float, l1_ratio: float, alpha_scale: AlphaScale
) -> str:
    """Return the name of the penalty, with `alpha` and the loss that it is relative to."""
    name = {0.0: "ridge", 1.0: "lasso"}.get(l1_ratio, f"elastic net, l1_ratio = {l1_ratio:g}")
    variant = training.penalty_variant
    if l1_ratio and variant:
        replaces_lasso = variant.isupper() and l1_ratio == 1  # MCP or SCAD
        name = variant if replaces_lasso else f"{variant} {name}"
    loss = "summed" if alpha_scale == "sum" else "mean"
    return f"{name}, alpha = {alpha:.4g} (against the {loss} loss)"


def _describe_family(encoder: TargetEncoder) -> str:
    family = encoder.family
    if family.n_outputs > 1:
        outputs = "classes" if family.is_classification else "targets"
        return f"{family.title} for {family.n_outputs} {outputs}"
    if encoder.classes is not None:
        negative, positive = map(normalize_label, encoder.classes.tolist())
        return f"{family.title} for {positive!r} against {negative!r}"
    if encoder.strata is not None:
        return f"{family.title} with strata ({len(encoder.strata):,})"
    return f"{family.title} ({family!r})" if family.has_parameter else family.title


def _describe_selection(cv_path: CVPath | None) -> str:
    if cv_path is None:
        return "as given, without cross-validation"
    by_l1_ratio = cv_path.by_l1_ratio
    alpha_count = sum(len(curve.alphas) for curve in by_l1_ratio.values() or [cv_path])
    candidates = f"of {alpha_count} penalties"
    if by_l1_ratio:
        candidates += f" at {len(by_l1_ratio)} values of l1_ratio"
    if cv_path.select in CRITERION_TITLES:
        return f"by {CRITERION_TITLES[cv_path.select]}, as the best {candidates}"
    rule = "the best"
    if cv_path.select == "1se":
        rule = "the strongest within one standard error of the best"
    description = f"by {cv_path.fold_count}-fold cross-validation, as {rule} {candidates}"
    if cv_path.by_blend:
        description += f"; relaxed, with {1 - cv_path.blend:.0%} of an unpenalized refit"
    return description


def _describe_preprocessing(encoder: FeatureEncoder) -> list[str]:
    notes = []
    if encoder.excluded_columns:
        notes.append(f"Excluded as identifiers: {format_list(encoder.excluded_columns)}.")
    if counts := encoder.missing_counts:
        columns = [f"{name} ({count:,})" for name, count in counts.items()]
        notes.append(
            f"Imputed {format_count(sum(counts.values()), 'missing value')} with the column's "
            f"mean, and added indicators: {format_list(columns)}."
        )
    return notes


def _format_html_row(values: Sequence[str], tag: str) -> str:
    name, *numbers = map(escape, values)
    number_elements = "".join(f"<{tag}>{number}</{tag}>" for number in numbers)
    return f'<tr><{tag} style="text-align: left">{name}</{tag}>{number_elements}</tr>'
