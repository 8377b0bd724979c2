"""The validated parameters of a fit. A specification holds no data."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, Self

import numpy as np

from riata.families import Family, get_family
from riata.utils.exceptions import InvalidParameterError
from riata.utils.typing import FloatArray
from riata.utils.validation import (
    validate_bool,
    validate_choice,
    validate_integer,
    validate_n_jobs,
    validate_number,
    validate_numbers,
)

type AlphaScale = Literal["mean", "sum"]
type Reweighting = Literal["adaptive", "mcp", "scad"]
type SelectionRule = Literal["min", "1se", "aic", "bic", "ebic"]
type SolverChoice = Literal["auto", "gd", "normal", "lbfgs"]

DEFAULT_TOL = 1e-5
DEFAULT_MAX_ITER = 1000
DEFAULT_FIRST_ORDER_MAX_ITER = 100_000
DEFAULT_FOLD_COUNT = 10
MAX_DEGREE = 30
MAX_ALPHA_COUNT = 100_000

DEFAULT_GAMMAS: frozendict[Reweighting, float] = frozendict(
    {"adaptive": np.inf, "mcp": 3.0, "scad": 3.7}
)
GAMMA_LOWER_BOUNDS = frozendict(mcp=1, scad=2)
CRITERION_TITLES = frozendict(aic="AIC", bic="BIC", ebic="extended BIC")
SELECTION_RULES: tuple[SelectionRule, ...] = ("min", "1se", "aic", "bic", "ebic")
SOLVER_CHOICES: tuple[SolverChoice, ...] = ("auto", "gd", "normal", "lbfgs")


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Everything that defines the objective and its tolerance, except for alpha and l1_ratio.

    The last five fields refer to columns or classes, so `preprocessing` validates them.
    """

    family: Family
    alpha_scale: AlphaScale = "mean"  # the loss that alpha weighs the penalty against
    fit_intercept: bool = True
    standardize: bool = True
    joint: bool = False  # whether a feature's coefficients for all outputs form a group
    reweight: Reweighting | None = None
    gamma: float = np.inf  # of MCP or SCAD
    degree: int = 1
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    positive: bool = False
    penalty_factor: object = None
    bounds: object = None
    feature_groups: object = None
    class_weight: object = None

    @classmethod
    def from_parameters(
        cls, parameters: Mapping[str, object], alpha_scale: AlphaScale = "mean"
    ) -> Self:
        """Validate the model's entries of a public call's `parameters`."""
        get = parameters.get
        ties = get("ties", "efron")
        family = get_family(get("family", "gaussian"), ties=ties)
        joint = validate_bool(get("joint", False), "joint")
        _validate_family_parameters(family, ties, joint, get("class_weight"))
        reweight, gamma = _validate_reweight(get("reweight"))
        fit_intercept = validate_bool(get("fit_intercept", True), "fit_intercept")
        max_iter = get("max_iter")
        if max_iter is None:
            is_auto = get("solver", "auto") == "auto"
            max_iter = DEFAULT_MAX_ITER if is_auto else DEFAULT_FIRST_ORDER_MAX_ITER
        return cls(
            family=family,
            alpha_scale=alpha_scale,
            # A loss that ignores the intercept is centered at no cost, which keeps exp near 1.
            fit_intercept=fit_intercept or not family.has_intercept,
            standardize=validate_bool(get("standardize", True), "standardize"),
            joint=joint,
            reweight=reweight,
            gamma=gamma,
            degree=validate_integer(get("degree", 1), "degree", 1, MAX_DEGREE),
            tol=validate_number(get("tol", DEFAULT_TOL), "tol"),
            max_iter=validate_integer(max_iter, "max_iter", 1),
            positive=validate_bool(get("positive", False), "positive"),
            penalty_factor=get("penalty_factor"),
            bounds=get("bounds"),
            feature_groups=get("feature_groups"),
            class_weight=get("class_weight"),
        )

    @property
    def has_concave_penalty(self) -> bool:
        """Whether the penalty is MCP or SCAD."""
        return self.reweight in GAMMA_LOWER_BOUNDS


@dataclass(frozen=True, eq=False)
class SearchSpec:
    """The penalties to solve at, the rule that selects one, and how the work is run.

    `cv` and `scoring` are validated where the folds and the metric are created.
    """

    l1_ratios: tuple[float, ...]
    alphas: FloatArray | int  # the values, or the size of an automatic grid
    select: SelectionRule | None = None  # None fits a path and selects nothing
    relax: bool = False
    cv: object = DEFAULT_FOLD_COUNT
    scoring: object = "deviance"
    random_state: object = 0
    solver: SolverChoice = "auto"
    learning_rate: float | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, object]) -> Self:
        """Validate the search's entries of a public call's `parameters`.

        They have `alpha` or `alphas`, and `select` if the call selects a penalty.
        """
        get = parameters.get
        select = None
        if "select" in parameters:
            select = validate_choice(get("select"), "select", SELECTION_RULES)
            l1_ratios = validate_numbers(get("l1_ratio"), "l1_ratio", maximum=1).tolist()
        else:
            l1_ratios = [validate_number(get("l1_ratio"), "l1_ratio", maximum=1)]
        alphas: FloatArray | int
        if "alphas" in parameters:
            alphas = _validate_alphas(get("alphas"))
        else:
            alphas = np.array([validate_number(get("alpha"), "alpha")])
        solver = validate_choice(get("solver", "auto"), "solver", SOLVER_CHOICES)
        cv = get("cv")
        random_state = get("random_state", 0)
        if not isinstance(random_state, np.random.RandomState | np.random.Generator | None):
            random_state = validate_integer(random_state, "random_state", 0)
        scoring = get("scoring")
        progress = get("progress")
        return cls(
            l1_ratios=tuple(dict.fromkeys(l1_ratios)),
            alphas=alphas,
            select=select,
            relax=validate_bool(get("relax", False), "relax"),
            cv=DEFAULT_FOLD_COUNT if cv is None else cv,
            scoring="deviance" if scoring is None else scoring,
            random_state=random_state,
            solver=solver,
            learning_rate=_validate_learning_rate(get("learning_rate"), solver),
            n_jobs=validate_n_jobs(get("n_jobs")),
            progress=None if progress is None else validate_bool(progress, "progress"),
        )

    def __post_init__(self) -> None:
        if self.select not in CRITERION_TITLES:
            return
        if self.relax:
            raise InvalidParameterError(
                f"relax=True requires folds to choose its blend, but select is {self.select!r}.",
                "relax",
            )
        if self.scoring != "deviance":
            raise InvalidParameterError(
                f"select={self.select!r} uses no held-out rows, so it accepts no scoring.",
                "scoring",
            )

    @property
    def uses_folds(self) -> bool:
        """Whether the penalty is selected by cross-validation."""
        return self.select is not None and self.select not in CRITERION_TITLES

    @property
    def has_l1(self) -> bool:
        """Whether any of the penalties has an L1 term."""
        return max(self.l1_ratios) > 0

    @property
    def min_alpha(self) -> float:
        """The smallest explicit alpha, or inf for an automatic grid."""
        return np.inf if isinstance(self.alphas, int) else float(self.alphas.min())

    def count_solutions(self, fold_count: int = 0) -> int:
        """Return the number of solutions for all rows and the folds, before a grid is extended."""
        alpha_count = self.alphas if isinstance(self.alphas, int) else len(self.alphas)
        return len(self.l1_ratios) * alpha_count * (fold_count + 1)


def _validate_family_parameters(
    family: Family, ties: object, joint: bool, class_weight: object
) -> None:
    if ties != "efron" and not family.is_survival:
        raise InvalidParameterError(f"ties does not apply to the {family.name} family.", "ties")
    if class_weight is not None and not family.is_classification:
        raise InvalidParameterError(
            f"class_weight does not apply to the {family.name} family.", "class_weight"
        )
    if joint and not family.supports_joint:
        raise InvalidParameterError(
            f"joint does not apply to the {family.name} family, which has one output.", "joint"
        )


def _validate_reweight(reweight: object) -> tuple[Reweighting | None, float]:
    """Return the reweighting and its gamma."""
    match reweight:
        case None:
            return None, np.inf
        case [name, value]:
            name = validate_choice(name, "reweight", DEFAULT_GAMMAS)
        case _:
            name = validate_choice(reweight, "reweight", DEFAULT_GAMMAS)
            return name, DEFAULT_GAMMAS[name]
    if name not in GAMMA_LOWER_BOUNDS:
        raise InvalidParameterError(
            f'reweight={name!r} has no gamma; "mcp" and "scad" do.', "reweight"
        )
    gamma = validate_number(value, "reweight", label="The gamma of reweight")
    if not GAMMA_LOWER_BOUNDS[name] < gamma < np.inf:
        raise InvalidParameterError(
            f"The gamma of reweight={name!r} must be above {GAMMA_LOWER_BOUNDS[name]} and finite, "
            f"not {value!r}.",
            "reweight",
        )
    return name, gamma


def _validate_alphas(alphas: object) -> FloatArray | int:
    validated: FloatArray | int
    if isinstance(alphas, Integral):
        validated = count = validate_integer(alphas, "alphas", 1)
    else:
        validated = validate_numbers(alphas, "alphas")
        count = len(validated)
    if count > MAX_ALPHA_COUNT:
        raise InvalidParameterError(
            f"alphas has {count:,} values, but the limit is {MAX_ALPHA_COUNT:,}.", "alphas"
        )
    return validated


def _validate_learning_rate(learning_rate: object, solver: SolverChoice) -> float | None:
    if learning_rate is None:
        return None
    validated = validate_number(learning_rate, "learning_rate")
    if not 0 < validated < np.inf:
        raise InvalidParameterError(
            f"learning_rate must be above 0 and finite, not {learning_rate!r}.", "learning_rate"
        )
    if solver != "gd":
        raise InvalidParameterError(
            f'learning_rate requires solver="gd", but solver is {solver!r}.', "learning_rate"
        )
    return validated
