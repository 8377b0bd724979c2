"""The description of each public parameter, shared by all docstrings that list it."""

import inspect
import textwrap
from collections.abc import Callable

# The first line is the type, and the others are the description.
PARAMETER_DESCRIPTIONS = frozendict(
    X="""array of shape (n, p), sparse matrix, data frame or Dask collection
        The features. A pandas, Polars or PyArrow frame may hold text, categories, dates and
        missing values.""",
    y="""array of shape (n,) or (n, k)
        The target: numbers, or class labels of any type. A linear model accepts several columns.
        A Cox model requires two: the time, and 1 for an event or 0 for censoring.
        Durations and dates are read in days. Rows are matched with those of X by position.""",
    family="""str or family object
        "gaussian", "binomial", "multinomial", "poisson", "gamma", "cox", ``Tweedie(power)``,
        ``NegativeBinomial(theta)`` or ``Huber(delta)``. ``GLM`` accepts those for regression.""",
    ties="""{"efron", "breslow"}
        The Cox model's approximation for tied event times.""",
    strata="""array of shape (n,)
        For a Cox model: each distinct value has its own baseline hazard. A model that is fitted
        with strata requires them at prediction.""",
    times="""array
        The times at which to evaluate the curves, as numbers, durations or dates. None
        means ``event_times_``.""",
    feature_groups="""array of shape (p,), dict by column, or "columns"
        Group labels for the group lasso: features with the same label are selected together.
        "columns" groups the levels of each categorical column.""",
    joint="""bool
        Whether all targets or classes select the same features.""",
    reweight="""{"adaptive", "mcp", "scad"}, or a pair such as ("mcp", 2.5)
        Reduces the L1 penalty on large coefficients. The pair sets gamma, which defaults to 3 for
        MCP and 3.7 for SCAD. Those two are not convex, and give a local optimum.
        Where they separate the classes and have none, the fit is the lasso's, with a warning.""",
    relax="""bool
        Whether to blend the fit with an unpenalized refit of the selected features.
        Cross-validation chooses the blend.""",
    alpha="""float
        The penalty strength, from 0 to inf.""",
    alphas="""int or array
        The size of an automatic grid that starts at the null model, or the values of alpha.""",
    l1_ratio="""float
        The L1 fraction of the penalty, from 0 (ridge) to 1 (lasso). Cross-validation also accepts
        a list.""",
    sample_weight="""array of shape (n,)
        Row weights. A weight of 2 is equivalent to a repeated row.""",
    offset="""array of shape (n,), or float
        A known term of the linear predictor. A model that is fitted with an offset requires one
        at prediction.""",
    groups="""array of shape (n,)
        Rows with the same value are assigned to the same fold.""",
    class_weight="""dict or "balanced"
        A factor for the training weights of each class.""",
    penalty_factor="""array of shape (p,), or dict by column
        A factor for each column's penalty: 0 leaves it unpenalized, and inf excludes it.""",
    bounds="""(lower, upper), or dict of such pairs by column
        Bounds on the coefficients, in their original units. Each is a number, an array or None.""",
    positive="""bool
        Whether to constrain all coefficients to be at least 0.""",
    degree="""int
        Above 1, adds the powers and products of the numeric columns up to this degree.""",
    standardize="""bool
        Whether the penalty applies to features scaled to standard deviation 1. Coefficients are
        returned in the original units in both cases.""",
    fit_intercept="""bool
        Whether to fit an intercept, which is never penalized.""",
    tol="""float
        A fit has converged when its relative KKT violation is at most this value.""",
    max_iter="""int
        The maximum number of iterations at one alpha. None means 1,000, or 100,000 for the
        solvers "gd" and "lbfgs".""",
    solver="""{"auto", "gd", "normal", "lbfgs"}
        "auto" selects the fastest solver. The others are for teaching and verification: proximal
        gradient descent, the normal equation (least squares, L2 only) and L-BFGS (L2 only). They
        set ``loss_history_``.""",
    learning_rate="""float
        The step size of "gd", on the mean loss. None selects one that cannot diverge.""",
    coef="""array of shape (p,) or (k, p)
        The coefficients, with a row for each of k classes or targets.""",
    intercept="""float, or array of shape (k,)
        The intercept of each class or target.""",
    cv="""int, "loo", scikit-learn splitter, or list of (train, test) pairs
        The folds. An integer gives shuffled folds, stratified for classes.""",
    scoring="""str or scikit-learn scorer
        The metric on held-out rows: "deviance", which is the mean squared error for a linear
        model, or a scikit-learn scorer or its name. A Cox model also accepts "concordance".
        The positive class of a named scorer is ``classes_[1]``. If a fold has too few rows or
        classes for the metric, all folds' predictions are pooled. The deviance breaks ties.""",
    select="""{"min", "1se", "aic", "bic", "ebic"}
        "min" selects the alpha with the best mean score, and "1se" the largest alpha within one
        standard error of it. The others use no folds, and minimize AIC, BIC or extended BIC.""",
    random_state="""int, NumPy generator or None
        The seed of all random choices, such as the folds when ``cv`` is an integer. A fit at a
        fixed alpha makes none.""",
    n_jobs="""int
        The number of threads, which never affects the result. None means all cores, or one
        inside another parallel loop.""",
    progress="""bool
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook.""",
)

ESTIMATOR_ATTRIBUTES = """Attributes
----------
fitted_model_ : FittedModel
    The immutable result of ``fit``. The other fitted attributes, such as ``coef_``,
    ``intercept_`` and ``alpha_``, are read-only views of it."""


def insert_parameters[T: Callable[..., object]](documented: T) -> T:
    """Replace `{parameters}`, and an estimator's `{attributes}`, with numpydoc sections."""
    lines = ["Parameters", "----------"]
    for name, parameter in inspect.signature(documented).parameters.items():
        if name == "self":
            continue
        type_name, _, description = PARAMETER_DESCRIPTIONS[name].partition("\n")
        if parameter.default is not parameter.empty:
            type_name += f", default={parameter.default!r}"
        lines.append(f"{name} : {type_name}")
        lines.append(textwrap.indent(textwrap.dedent(description), "    "))
    docstring = inspect.cleandoc(documented.__doc__ or "")
    docstring = docstring.replace("{parameters}", "\n".join(lines))
    documented.__doc__ = docstring.replace("{attributes}", ESTIMATOR_ATTRIBUTES)
    return documented
