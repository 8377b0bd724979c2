"""Pytest marks that several test modules use."""

import pytest

parametrize_l1_ratio = pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
ignore_grid_boundary = pytest.mark.filterwarnings(
    "ignore::riata.utils.exceptions.GridBoundaryWarning"
)
ignore_unseen_levels = pytest.mark.filterwarnings(
    "ignore::riata.utils.exceptions.UnseenLevelWarning"
)
ignore_separation = pytest.mark.filterwarnings(
    "ignore::riata.model_selection.fitting.SeparationWarning"
)
