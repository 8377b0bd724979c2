"""The commands and their options. Implementations are imported lazily, so `--help` is fast."""

import codecs
from collections.abc import Callable
from typing import Annotated, Literal

import typer
from typer import Argument, Context, Option

from riata.cli.console import report_errors
from riata.version import __version__
lazy from riata.cli.columns import ColumnRoles, split_names
lazy from riata.cli.demo import run_demo, run_warmup
lazy from riata.cli.fit import FitOptions, run_compare, run_fit
lazy from riata.cli.predict import run_predict
lazy from riata.cli.show import run_show
lazy from riata.io.table_detection import ReadOptions

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

FILES_HELP = (
    "CSV or TSV (also compressed; - for standard input), Parquet, xlsx or svmlight. Several files, "
    "a directory, or a pattern such as 'parts/*.parquet', are read as one table."
)
Files = Annotated[list[str], Argument(metavar="FILE...", help=FILES_HELP)]
Stream = Annotated[
    bool, Option("--stream", help="Read the files in batches, even if they would fit in memory.")
]
NoHeader = Annotated[
    bool, Option("--no-header", help="The files have no header; name the columns x0, x1, ...")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text encoding, such as cp1250. By default it is detected."),
]
NaValues = Annotated[
    list[str] | None, Option(metavar="MARKERS", help="Further markers of a missing value.")
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Stream on this Dask cluster, whose workers can read the files."
    ),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
Target = Annotated[
    list[str] | None,
    Option(metavar="COLUMNS", help="The columns to predict. For cox, the time and then the event."),
]
Family = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="gaussian, binomial or multinomial, by default inferred from the target; or poisson, "
        "gamma, cox, tweedie:POWER, negative-binomial:THETA or huber:DELTA.",
    ),
]
Offset = Annotated[
    str | None,
    Option(metavar="COLUMN", help="A fixed term of the linear predictor, such as log exposure."),
]
Exposure = Annotated[
    str | None,
    Option(metavar="COLUMN", help="For a log link: the column whose logarithm is the offset."),
]
Event = Annotated[
    str | None, Option(metavar="VALUE", help="For cox: the status that denotes the event.")
]
Strata = Annotated[
    str | None, Option(metavar="COLUMN", help="For cox: each value has its own baseline hazard.")
]
Drop = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns to exclude.")]
Keep = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns without a penalty.")]
Categorical = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Columns to read as categories.")
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="The sample weights.")]
Degree = Annotated[int, Option(min=1, help="Add powers and products up to this degree.")]
Folds = Annotated[int, Option(min=2, help="The number of cross-validation folds.")]
Seed = Annotated[int, Option(min=0, help="The seed of the folds and of the test split.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"riata {__version__}")
        raise typer.Exit


def _create_read_options(
    encoding: str | None,
    na_values: list[str] | None,
    column_arguments: list[str],
    *,
    no_header: bool,
) -> ReadOptions:
    if encoding is not None:
        try:
            "".encode(encoding)  # unlike a lookup, this rejects codecs that are not for text
        except LookupError, UnicodeError:
            raise typer.BadParameter(
                f"{encoding!r} is not a text encoding, such as utf-8, cp1250, gbk or shift-jis.",
                param_hint="--encoding",
            ) from None
        encoding = codecs.lookup(encoding).name
    return ReadOptions(
        encoding=encoding,
        has_header=not no_header,
        na_values=tuple(split_names(na_values or [])),
        requested_names=(*column_arguments, *split_names(column_arguments)),
    )


def _list_column_arguments(roles: ColumnRoles) -> list[str]:
    row_columns = filter(None, [*roles.row_columns.values(), roles.exposure])
    features = [*roles.dropped, *roles.unpenalized, *roles.categorical, *roles.feature_groups]
    return [*row_columns, *features]


def _run_command[**P](
    context: Context, command: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs
) -> None:
    """Call `command`, whose module was imported when the argument was evaluated.

    `context.obj` is None, or a function that the entry point wants called after the imports.
    """
    if context.obj is not None:
        context.obj()
    with report_errors():
        command(*args, **kwargs)


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact, fast regularized regression."""


@app.command()
def fit(
    context: Context,
    files: Files,
    target: Target = None,
    out: Annotated[str | None, Option(metavar="MODEL", help="Save the model here.")] = None,
    penalty: Annotated[
        Literal["lasso", "ridge", "elasticnet"],
        Option(case_sensitive=False, help="The type of penalty."),
    ] = "elasticnet",
    alpha: Annotated[
        float | None,
        Option(help="The penalty strength, relative to the mean loss. Default: cross-validated."),
    ] = None,
    l1_ratio: Annotated[
        list[str] | None,
        Option(
            metavar="FRACTIONS",
            help="The L1 fraction, or several to choose from. "
            "[default: 0.1,0.5,0.9,1; with --alpha 0.5]",
        ),
    ] = None,
    select: Annotated[
        Literal["min", "1se", "aic", "bic", "ebic"],
        Option(
            case_sensitive=False,
            help="The best penalty, the strongest within one standard error of it, or the best by "
            "an information criterion.",
        ),
    ] = "min",
    relax: Annotated[bool, Option("--relax", help="Blend in an unpenalized refit.")] = False,
    reweight: Annotated[
        str | None, Option(metavar="NAME", help="adaptive, mcp or scad; mcp:2.5 sets gamma.")
    ] = None,
    feature_groups: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMNS",
            help='Columns that are selected together; repeat for each group. "columns" makes each '
            "category a group.",
        ),
    ] = None,
    joint: Annotated[
        bool, Option("--joint", help="Select the same features for all targets or classes.")
    ] = False,
    ties: Annotated[
        Literal["efron", "breslow"],
        Option(case_sensitive=False, help="For cox: the method for tied times."),
    ] = "efron",
    folds: Folds = 10,
    family: Family = None,
    drop: Drop = None,
    keep: Keep = None,
    categorical: Categorical = None,
    weights: Weights = None,
    offset: Offset = None,
    exposure: Exposure = None,
    strata: Strata = None,
    event: Event = None,
    degree: Degree = 1,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Score the model on this file.")
    ] = None,
    test_size: Annotated[
        float | None,
        Option(help="The fraction of rows held out for a score; 0 for none. [default: 0.2]"),
    ] = None,
    report: Annotated[
        str | None, Option(metavar="FILE", help="Write a report on the model, as one HTML page.")
    ] = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    na_values: NaValues = None,
    stream: Stream = False,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Fit a model to a table, and choose its penalty.

    Separate several COLUMNS with commas, or repeat the option.
    """
    roles = ColumnRoles(
        target=target or [],
        family_name=family,
        row_columns={"sample_weight": weights, "offset": offset, "strata": strata},
        dropped=drop or [],
        unpenalized=keep or [],
        categorical=categorical or [],
        feature_groups=feature_groups or [],
        event=event,
        exposure=exposure,
    )
    options = FitOptions(
        penalty=penalty,
        alpha=alpha,
        l1_ratio=l1_ratio or [],
        select=select,
        relax=relax,
        reweight=reweight,
        joint=joint,
        ties=ties,
        degree=degree,
        fold_count=folds,
        seed=seed,
    )
    _run_command(
        context,
        run_fit,
        files,
        roles,
        options,
        test_pattern=test,
        test_size=test_size,
        model_path=out,
        report_path=report,
        read_options=_create_read_options(
            encoding, na_values, _list_column_arguments(roles), no_header=no_header
        ),
        stream=stream,
        scheduler=scheduler,
        as_json=as_json,
    )


@app.command()
def compare(
    context: Context,
    files: Files,
    target: Target = None,
    l1_ratio: Annotated[
        list[str] | None,
        Option(
            metavar="FRACTIONS",
            help="The elastic net's L1 fraction, or several to choose from. [default: 0.5]",
        ),
    ] = None,
    folds: Folds = 10,
    family: Family = None,
    drop: Drop = None,
    keep: Keep = None,
    categorical: Categorical = None,
    weights: Weights = None,
    offset: Offset = None,
    exposure: Exposure = None,
    strata: Strata = None,
    event: Event = None,
    degree: Degree = 1,
    seed: Seed = 0,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    na_values: NaValues = None,
    as_json: Json = False,
) -> None:
    """Compare no penalty, ridge, the lasso and the elastic net.

    Each is scored on the same folds, and chooses its penalty within their training rows.
    Separate several COLUMNS with commas, or repeat the option.
    """
    roles = ColumnRoles(
        target=target or [],
        family_name=family,
        row_columns={"sample_weight": weights, "offset": offset, "strata": strata},
        dropped=drop or [],
        unpenalized=keep or [],
        categorical=categorical or [],
        feature_groups=[],
        event=event,
        exposure=exposure,
    )
    _run_command(
        context,
        run_compare,
        files,
        roles,
        l1_ratio=l1_ratio or [],
        fold_count=folds,
        degree=degree,
        seed=seed,
        read_options=_create_read_options(
            encoding, na_values, _list_column_arguments(roles), no_header=no_header
        ),
        as_json=as_json,
    )


@app.command()
def predict(
    context: Context,
    model: ModelFile,
    files: Files,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="CSV, TSV or Parquet. By default CSV on standard output."),
    ] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="COLUMNS", help="Columns to copy to the output.")
    ] = None,
    times: Annotated[
        list[str] | None,
        Option(metavar="NUMBERS", help="For cox: add the survival at these times."),
    ] = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    na_values: NaValues = None,
    stream: Stream = False,
    scheduler: Scheduler = None,
) -> None:
    """Predict each row of a table with a saved model."""
    _run_command(
        context,
        run_predict,
        model,
        files,
        id_columns=ids or [],
        times=times or [],
        destination=out,
        read_options=_create_read_options(encoding, na_values, ids or [], no_header=no_header),
        stream=stream,
        scheduler=scheduler,
    )


@app.command()
def show(context: Context, model: ModelFile, as_json: Json = False) -> None:
    """Print a saved model with all its coefficients."""
    _run_command(context, run_show, model, as_json=as_json)


@app.command()
def demo(context: Context) -> None:
    """Fit a cross-validated lasso to scikit-learn's diabetes data."""
    _run_command(context, run_demo)


@app.command()
def warmup(context: Context) -> None:
    """Compile all kernels now, so that no later fit has to wait."""
    _run_command(context, run_warmup)
