"""Numba kernels: one proximal Newton solver for all families and matrix types.

`newton.run_newton_iterations` is the main entry point, and `state` defines the memory that it
shares with Python. Kernels allocate nothing and release the GIL.

Conventions:

- Kernels work on the standardized columns `(x - center) * inverse_scale` without forming them.
  "Raw" values refer to the columns as they are stored.
- `count += condition` is a deliberate branch-free increment in a loop whose condition is
  unpredictable.
- Casts to unsigned integers spare Numba's test for negative indices.
- Modules here use no `lazy import`, because Numba would see the proxy instead of the function.
"""
