"""Fixtures for the streaming tests."""

import dask
import pytest


@pytest.fixture
def computed_graphs():
    """Run Dask synchronously, and record the keys of each graph that it computes."""
    graphs = []

    def compute_graph(graph, keys, **options):
        graphs.append(keys)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=compute_graph):
        yield graphs
