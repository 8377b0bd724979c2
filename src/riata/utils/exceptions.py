"""Exception and warning classes. Their fields identify the cause, so no code parses a message."""

import os
import warnings
from collections.abc import Mapping, Sequence

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class InvalidParameterError(ValueError):
    """A parameter has an invalid value, or conflicts with another parameter or with the data.

    Parameters
    ----------
    message : str
        The cause, and how to correct it.
    parameter : str, optional
        The name of the parameter.

    Attributes
    ----------
    parameter : str or None
        The name of the parameter.

    Examples
    --------
    >>> import riata
    >>> try:
    ...     riata.Lasso(alpha=-1).fit([[0.0], [1.0]], [0.0, 1.0])
    ... except riata.InvalidParameterError as error:
    ...     print(error.parameter)
    alpha
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class InvalidDataError(ValueError):
    """X, y, other per-row data or a data file has an invalid shape or value.

    Parameters
    ----------
    message : str
        The cause, its location, and how to correct it.
    argument, row, column, source : optional
        The location. See the attributes.

    Attributes
    ----------
    argument : str or None
        The name of the argument that holds the data, such as "X" or "sample_weight".
    row : int or None
        The first invalid row.
    column : str, int or None
        The name of the invalid column, or its index in an array.
    source : str or None
        The file or partition that the row and column refer to.

    Examples
    --------
    >>> import riata
    >>> try:
    ...     riata.Lasso().fit([[0.0], [1.0]], [0.0, float("nan")])
    ... except riata.InvalidDataError as error:
    ...     print(error.argument, error.row)
    y 1
    """

    def __init__(
        self,
        message: str,
        argument: str | None = None,
        row: int | None = None,
        column: str | int | None = None,
        source: str | None = None,
    ) -> None:
        super().__init__(message)
        self.argument = argument
        self.row = None if row is None else int(row)
        self.column = column if column is None or isinstance(column, str) else int(column)
        self.source = source

    def set_source(self, source: str) -> None:
        """Record the file or partition, and prefix the message with it, unless one is set."""
        if self.source is None:
            self.source = source
            self.args = (f"{source}: {self.args[0]}",)


class NonFiniteSumError(ValueError):
    """A sum over X is not finite. The caller that holds the rows locates the invalid value."""


class MemoryLimitError(ValueError, MemoryError):
    """An operation needs more memory than is available. It is raised before the allocation.

    Parameters
    ----------
    message : str
        The operation, its size, and how to reduce it.
    required_bytes, available_bytes : int, optional
        See the attributes.

    Attributes
    ----------
    required_bytes : int
        The estimated size of the allocation.
    available_bytes : int
        What the machine, the container and the process's limits leave.

    Examples
    --------
    >>> import numpy as np, riata
    >>> try:
    ...     riata.Ridge(degree=30).fit(np.eye(30), np.arange(30))
    ... except riata.MemoryLimitError as error:
    ...     print(error.required_bytes > error.available_bytes)
    True
    """

    def __init__(self, message: str, required_bytes: int = 0, available_bytes: int = 0) -> None:
        super().__init__(message)
        self.required_bytes = required_bytes
        self.available_bytes = available_bytes


class ModelFileError(ValueError):
    """A file is not a model file, is corrupt, or has a newer format version.

    Parameters
    ----------
    message : str
        The cause.
    path : str, optional
        The file.

    Attributes
    ----------
    path : str or None
        The file.

    Examples
    --------
    >>> import os, riata
    >>> try:
    ...     riata.load(os.devnull)
    ... except riata.ModelFileError as error:
    ...     print(error.path == os.devnull)
    True
    """

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class RiataWarning(UserWarning):
    """The base class of Riata's warnings, other than scikit-learn's `ConvergenceWarning`.

    Parameters
    ----------
    message : str
        The cause.

    Examples
    --------
    >>> import warnings, riata
    >>> with warnings.catch_warnings(action="ignore", category=riata.RiataWarning):
    ...     cv = riata.cv_path([[0], [1], [2], [3]], [0, 1, 2, 3], alphas=[1.0, 0.1], cv=2)
    """


class UnseenLevelWarning(RiataWarning):
    """A categorical column has levels that the training rows did not have.

    Parameters
    ----------
    message : str
        The columns and levels.
    levels : dict, optional
        See the attributes.

    Attributes
    ----------
    levels : dict of str to list
        The unseen levels of each column. None is the missing value.

    Examples
    --------
    >>> import warnings, pyarrow, riata
    >>> model = riata.Ridge().fit(pyarrow.table({"color": ["red", "blue"]}), [1.0, 2.0])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     predictions = model.predict(pyarrow.table({"color": ["green"]}))
    >>> caught[0].message.levels
    {'color': ['green']}
    """

    def __init__(
        self, message: str, levels: Mapping[str, Sequence[str | None]] = frozendict()
    ) -> None:
        super().__init__(message)
        self.levels = dict(levels)


class IdentifierColumnWarning(RiataWarning):
    """Columns whose values are nearly all distinct were excluded as identifiers.

    Such a column holds text, or integers under a name such as ``id`` or ``RowNumber``.

    Parameters
    ----------
    message : str
        The columns, and how to include them.
    columns : list of str, optional
        See the attributes.

    Attributes
    ----------
    columns : list of str
        The excluded columns.

    Examples
    --------
    >>> import warnings, pyarrow, riata
    >>> table = pyarrow.table({"name": list("abcdefghijkl"), "x": range(12)})
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = riata.Ridge().fit(table, range(12))
    >>> caught[0].message.columns
    ['name']
    """

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class GridBoundaryWarning(RiataWarning):
    """The best value of an explicit `alphas` grid is its smallest or its largest.

    Parameters
    ----------
    message : str
        The value, and how to extend the grid.
    alpha : float, optional
        See the attributes.

    Attributes
    ----------
    alpha : float or None
        The best value.

    Examples
    --------
    >>> import warnings, riata
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     cv = riata.cv_path([[0], [1], [2], [3]], [0, 1, 2, 3], alphas=[1.0, 0.1], cv=2)
    >>> caught[0].message.alpha
    0.1
    """

    def __init__(self, message: str, alpha: float | None = None) -> None:
        super().__init__(message)
        self.alpha = alpha


class NullModelWarning(RiataWarning):
    """The default alpha sets every penalized coefficient to 0.

    Parameters
    ----------
    message : str
        The cause, and how to select alpha.
    max_alpha, cv_estimator : optional
        See the attributes.

    Attributes
    ----------
    max_alpha : float or None
        The smallest alpha that selects no feature. Useful values are below it.
    cv_estimator : str or None
        The name of the estimator that selects alpha by cross-validation.

    Examples
    --------
    >>> import warnings, riata
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = riata.Lasso().fit([[0], [1]], [0, 1])
    >>> caught[0].message.cv_estimator
    'LassoCV'
    """

    def __init__(
        self, message: str, max_alpha: float | None = None, cv_estimator: str | None = None
    ) -> None:
        super().__init__(message)
        self.max_alpha = max_alpha
        self.cv_estimator = cv_estimator


class MissingValuesWarning(RiataWarning):
    """A column that affects the predictions is missing far more often than in training.

    Parameters
    ----------
    message : str
        The column, and the missing values in the new rows and in training.
    column, count, row_count, training_fraction : optional
        See the attributes.

    Attributes
    ----------
    column : str or None
        The name of the column.
    count : int
        The number of new rows in which it is missing.
    row_count : int
        The number of new rows.
    training_fraction : float
        The fraction of the training rows in which it was missing.

    Examples
    --------
    >>> import warnings, pyarrow, riata
    >>> model = riata.Ridge().fit(pyarrow.table({"x": [1.0, 2.0, 3.0]}), [2.0, 4.0, 6.0])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     predictions = model.predict(pyarrow.table({"x": [None, None]}))
    >>> caught[0].message.column, caught[0].message.count
    ('x', 2)
    """

    def __init__(
        self,
        message: str,
        column: str | None = None,
        count: int = 0,
        row_count: int = 0,
        training_fraction: float = 0.0,
    ) -> None:
        super().__init__(message)
        self.column = column
        self.count = count
        self.row_count = row_count
        self.training_fraction = training_fraction


class ExtrapolationWarning(RiataWarning):
    """A value far outside its column's training range causes an unusual prediction.

    Parameters
    ----------
    message : str
        The column, the row, the value and the range.
    column, row, value, training_range, count, source : optional
        See the attributes.

    Attributes
    ----------
    column : str, int or None
        The name of the column, or its index in an array.
    row : int or None
        The first such row.
    value : float or None
        The value in that row. A date is in days since 1970-01-01.
    training_range : tuple of float, or None
        The smallest and the largest training value. For a large array, bounds on them.
    count : int
        The number of such rows.
    source : str or None
        The file or partition that the row refers to.

    Examples
    --------
    >>> import warnings, riata
    >>> model = riata.Ridge().fit([[1.0], [2.0], [3.0]], [2.0, 4.0, 6.0])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     predictions = model.predict([[2.5], [2500.0]])
    >>> caught[0].message.row, caught[0].message.training_range
    (1, (1.0, 3.0))
    """

    def __init__(
        self,
        message: str,
        column: str | int | None = None,
        row: int | None = None,
        value: float | None = None,
        training_range: tuple[float, float] | None = None,
        count: int = 0,
        source: str | None = None,
    ) -> None:
        super().__init__(message)
        self.column = column
        self.row = row
        self.value = value
        self.training_range = training_range
        self.count = count
        self.source = source


class TargetLeakageWarning(RiataWarning):
    """A column explains nearly all of y by itself, so it may be derived from y.

    `riata.diagnose` issues it. `riata.report` states it in the headline instead.

    Parameters
    ----------
    message : str
        The columns, and how much of y each explains.
    columns : list of str, optional
        See the attributes.

    Attributes
    ----------
    columns : list of str
        The columns, starting with the one that explains the most.

    Examples
    --------
    >>> import warnings, numpy as np, riata
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     diagnosis = riata.diagnose(riata.Ridge(), X, 30 * X[:, 2])
    >>> caught[0].message.columns
    ['x2']
    """

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class NumericCodeWarning(RiataWarning):
    """Columns that appear to hold codes, such as postal codes, were fitted as numbers.

    Parameters
    ----------
    message : str
        The columns, and how to fit them as categories.
    columns : list of str, optional
        See the attributes.

    Attributes
    ----------
    columns : list of str
        The columns of repeated integers whose names denote a code.

    Examples
    --------
    >>> import warnings, pyarrow, riata
    >>> table = pyarrow.table({"zip": [10115, 20095, 80331, 10115]})
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = riata.Ridge().fit(table, [1.0, 2.0, 4.0, 1.0])
    >>> caught[0].message.columns
    ['zip']
    """

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class UnloggedOffsetWarning(RiataWarning):
    """The offset of a family with the log link appears to be an exposure, not its logarithm.

    Parameters
    ----------
    message : str
        The evidence, and how to correct the offset.
    minimum, maximum : float, optional
        See the attributes.

    Attributes
    ----------
    minimum, maximum : float or None
        The range of the offset.

    Examples
    --------
    >>> import warnings, numpy as np, riata
    >>> X = np.arange(40.0)[:, None] % 2
    >>> days = np.arange(1, 41)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = riata.GLM(family="poisson").fit(X, days // 2, offset=days)
    >>> caught[0].message.maximum
    40.0
    """

    def __init__(
        self, message: str, minimum: float | None = None, maximum: float | None = None
    ) -> None:
        super().__init__(message)
        self.minimum = minimum
        self.maximum = maximum


def emit_warning(warning: Warning) -> None:
    """Issue `warning` at the first calling line outside this package."""
    warnings.warn(warning, skip_file_prefixes=(PACKAGE_DIRECTORY,))
