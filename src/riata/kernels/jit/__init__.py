"""The decorators that compile kernels.

All use of Numba's private and low-level API is in this package.
"""

import gc
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import NoReturn, cast

import numba
from numba.core import event
from numba.core.types.misc import unliteral
from numba.extending import overload

from riata.kernels.jit.internals import InnerKernelCompiler, KernelCache, pass_by_pointer
from riata.utils.exceptions import InvalidParameterError

__all__ = [
    "KERNEL_OPTIONS",
    "compute_source_digest",
    "entry_point",
    "force_inline_kernel",
    "implements",
    "implements_default",
    "inline_kernel",
    "kernel",
    "pass_by_pointer",
    "scalar_kernel",
]

type Function = Callable[..., object]

COMPILE_NOTICE = "riata: compiling for this machine, once (`riata warmup` does it all ahead)"

# Kernels allocate nothing, so reference counting (_nrt) is off: they compile faster without it.
KERNEL_OPTIONS: frozendict[str, object] = frozendict(
    nogil=True,
    error_model="numpy",
    fastmath={"reassoc", "contract"},
    no_cfunc_wrapper=True,
    _nrt=False,
)
_VECTOR_OPTIONS = KERNEL_OPTIONS | {
    "no_cpython_wrapper": True,
    "pipeline_class": InnerKernelCompiler,
}
_SCALAR_OPTIONS = _VECTOR_OPTIONS | {"fastmath": False}
_specializations: set[tuple[Function, type]] = set()


def compute_source_digest(directory: Path) -> str:
    """Return a hash of all Python files in `directory` and its subdirectories."""
    sources = b"".join(file.read_bytes() for file in sorted(directory.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]


SOURCE_DIGEST = compute_source_digest(Path(__file__).parent.parent)


def _create_disabled_kernel[F: Function](function: F) -> F:
    """Return a stub that raises. Kernels consist of LLVM intrinsics, which Python cannot run."""

    @wraps(function)
    def raise_error(*arguments: object) -> NoReturn:
        raise InvalidParameterError(
            "Fitting a model and computing a deviance require Numba's compiler, which the "
            "environment variable NUMBA_DISABLE_JIT turns off. Unset it, or set it to 0. "
            "Loading a model and predicting work without the compiler.",
            "NUMBA_DISABLE_JIT",
        )

    return cast(F, raise_error)


def _create_dispatcher[F: Function](function: F, **options: object) -> F:
    if numba.config.DISABLE_JIT:
        return _create_disabled_kernel(function)
    dispatcher = numba.njit(**options)(function)
    # Numba would compile a copy for each literal argument, such as a counter's initial 0.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return cast(F, dispatcher)


def kernel[F: Function](function: F) -> F:
    """Compile a function that only other kernels call."""
    return _create_dispatcher(function, **_VECTOR_OPTIONS)


def scalar_kernel[F: Function](function: F) -> F:
    """Compile a `kernel` whose sums keep their order, so that short loops are not vectorized."""
    return _create_dispatcher(function, **_SCALAR_OPTIONS)


def force_inline_kernel[F: Function](function: F) -> F:
    """Compile a `kernel` that LLVM must inline, since a loop with a call is not vectorized."""
    return _create_dispatcher(function, forceinline=True, **_VECTOR_OPTIONS)


def inline_kernel[F: Function](function: F) -> F:
    """Inline a function into its only caller before typing, so that it is compiled once."""
    return _create_dispatcher(function, inline="always", **_VECTOR_OPTIONS)


def implements[F: Function](
    operation: Function, tuple_class: type, *, vectorize: bool = True
) -> Callable[[F], F]:
    """Register a function as `operation` for a first argument of type `tuple_class`.

    Dispatch happens at compile time. With `vectorize=False` the function is a `scalar_kernel`.
    """
    options = _VECTOR_OPTIONS if vectorize else _SCALAR_OPTIONS
    _specializations.add((operation, tuple_class))

    def register(function: F) -> F:
        def select_function(*argument_types: numba.types.Type) -> F | None:
            first_class = getattr(argument_types[0], "instance_class", None)
            return function if first_class is tuple_class else None

        overload(operation, jit_options=dict(options), strict=False)(select_function)
        return function

    return register


def implements_default[F: Function](operation: Function) -> Callable[[F], F]:
    """Register a function as `operation` for the types that do not specialize it."""

    def register(function: F) -> F:
        def select_function(*argument_types: numba.types.Type) -> F | None:
            is_specialized = (operation, argument_types[0].instance_class) in _specializations
            return None if is_specialized else function

        overload(operation, jit_options=dict(_VECTOR_OPTIONS), strict=False)(select_function)
        return function

    return register


def entry_point[F: Function](function: F) -> F:
    """Compile a function that Python calls, and cache the machine code on disk.

    Numba's cache watches only the file that defines the function. The digest in the name
    invalidates the cache when any callee changes too.
    """
    if numba.config.DISABLE_JIT:
        return _create_disabled_kernel(function)
    function.__qualname__ += f"_{SOURCE_DIGEST}"
    dispatcher = numba.njit(**KERNEL_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache directory: compile in every process
        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


class _CompileListener(event.Listener):
    """Prints `COMPILE_NOTICE` once, and pauses the garbage collector, which slows compilation.

    Numba's compiler lock serializes the events, but one entry point may compile inside another.
    """

    def __init__(self) -> None:
        self._has_printed_notice = False
        self._pausing_dispatcher: object = None  # the one whose compilation disabled the collector

    def on_start(self, compile_event: event.Event) -> None:
        if not _is_entry_point(compile_event):
            return
        if gc.isenabled():
            self._pausing_dispatcher = compile_event.data["dispatcher"]
            gc.disable()
        # Without standard error, `print` would write to standard output.
        if not self._has_printed_notice and sys.stderr is not None:
            self._has_printed_notice = True
            with suppress(OSError, ValueError):  # the stream is closed
                print(COMPILE_NOTICE, file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        if compile_event.data["dispatcher"] is self._pausing_dispatcher:
            self.resume_garbage_collector()

    def resume_garbage_collector(self) -> None:
        """Enable the garbage collector if a compilation disabled it."""
        if self._pausing_dispatcher is not None:
            gc.enable()
            self._pausing_dispatcher = None


def _is_entry_point(compile_event: event.Event) -> bool:
    return compile_event.data["dispatcher"].py_func.__qualname__.endswith(SOURCE_DIGEST)


_compile_listener = _CompileListener()
event.register("numba:compile", _compile_listener)
if hasattr(os, "register_at_fork"):  # the compiling thread does not exist in a child process
    os.register_at_fork(after_in_child=_compile_listener.resume_garbage_collector)
