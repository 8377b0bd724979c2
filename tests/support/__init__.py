"""Data generators, assertions and the reference implementation that the tests share."""
