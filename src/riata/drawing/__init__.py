"""Matplotlib figures of arrays and strings. This package knows no model or result class.

Each `draw_*` function draws on `ax`, or on a new pyplot figure if `ax` is None, and returns the
axes. It validates its arguments before it creates a figure, and changes no global setting.
Modules that a fit loads must import this package with `lazy from`, since it imports Matplotlib.
"""
