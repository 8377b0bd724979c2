"""A parallel-for inside kernels, served by spinning worker threads.

A loop is split into chunks. The thread of the fit publishes them and then runs them together with
any workers, so it never waits for a chunk that has not started, and needs no worker at all.

Workers spin instead of sleeping because the loops are as short as 3 microseconds, less than the
time to wake a thread, and a spinning worker starts within one. That makes paths 1.2 times as fast,
and up to 1.75 times, which justifies the atomics. The Python side starts workers only on idle
cores, and stops them under CPU contention.

Results must not depend on the number of workers. A task whose result is the same for any chunk
count uses `choose_chunk_count`; any other uses `choose_fixed_chunk_count`.
"""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numba.types import Type
from numpy.typing import NDArray

from riata.kernels.jit import entry_point, scalar_kernel
from riata.kernels.jit.simd import Definition, Values

type ParallelState = NDArray[np.int64]
type ParallelTask = tuple[int, int]  # the addresses of a function and of its arguments

# Indices into a ParallelState. Workers poll the first cache line.
UNCLAIMED_COUNT = 0  # chunks that no thread has started
UNFINISHED_COUNT = 1
TASK_FUNCTION = 2
TASK_ARGUMENTS = 3
CHUNK_COUNT = 4
FAILURE_COUNT = 5  # chunks that failed a bounds check, under NUMBA_BOUNDSCHECK=1
IS_STOPPED = 6
# These are on a separate cache line, which is read far more often than it is written.
IS_TASK_ACTIVE = 16
WORKER_COUNT = 17
SERIAL_WORK = 18  # estimated nanoseconds of parallelizable work that ran without workers
PARALLEL_STATE_SIZE = 32

MAX_CHUNK_COUNT = 4
MIN_PARALLEL_WORK = 3000.0  # estimated nanoseconds
MAX_SPIN_COUNT = 20_000  # unsuccessful polls after which a worker returns and yields its core
_INT64 = ir.IntType(64)
# (address of the arguments, chunk_index, chunk_count) -> whether the chunk failed
_TRAMPOLINE_TYPE = ir.FunctionType(_INT64, [_INT64] * 3)


def create_parallel_task(function: Callable[..., None]) -> Callable[..., ParallelTask]:
    """Return a task constructor for a kernel whose last arguments are `chunk_index, chunk_count`.

    The constructor binds the other arguments. Its task is valid until the calling kernel returns.
    """
    dispatcher: Any = function

    @intrinsic
    def bind_arguments(typing_context: object, *bound_types: Type) -> Definition:
        bound_types = tuple(map(types.unliteral, bound_types))
        argument_types = (*bound_types, types.intp, types.intp)
        dispatcher.compile(argument_types)
        compiled = dispatcher.overloads[argument_types]

        def emit_task(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
        ) -> ir.Value:
            context.add_linking_libs([compiled.library])
            closure = cgutils.alloca_once_value(builder, arguments[0])
            name = builder.module.get_unique_name("run_chunk")
            trampoline = ir.Function(builder.module, _TRAMPOLINE_TYPE, name)
            trampoline.linkage = "internal"
            closure_address, *chunk = trampoline.args
            body = ir.IRBuilder(trampoline.append_basic_block())
            bound = body.load(body.inttoptr(closure_address, closure.type))
            status, _ = context.call_internal_no_propagate(
                body,
                compiled.fndesc,
                compiled.signature,
                [*cgutils.unpack_tuple(body, bound), *chunk],
            )
            body.ret(body.zext(status.is_error, _INT64))
            addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (trampoline, closure)]
            return context.make_tuple(builder, signature.return_type, addresses)

        task_type = types.UniTuple(types.int64, 2)
        return task_type(types.StarArgTuple.from_types(bound_types)), emit_task

    return bind_arguments


@scalar_kernel
def choose_fixed_chunk_count(parallel_state: ParallelState, work: float, chunk_count: int) -> int:
    """Return `chunk_count`, or 1 if `work` is small or the caller is itself inside a chunk."""
    if work < MIN_PARALLEL_WORK or parallel_state[IS_TASK_ACTIVE]:
        return 1
    if not parallel_state[WORKER_COUNT]:
        parallel_state[SERIAL_WORK] += int(work)
    return chunk_count


@scalar_kernel
def choose_chunk_count(parallel_state: ParallelState, work: float) -> int:
    """Return the thread count, or 1 if `work` is small or the caller is itself inside a chunk."""
    return choose_fixed_chunk_count(parallel_state, work, 1 + parallel_state[WORKER_COUNT])


@scalar_kernel
def get_chunk_range(length: int, chunk_index: int, chunk_count: int) -> tuple[int, int]:
    """Return a chunk's start and stop in `range(length)`, aligned to cache lines of doubles."""
    line_count = (length + 7) // 8
    start = line_count * chunk_index // chunk_count * 8
    stop = line_count * (chunk_index + 1) // chunk_count * 8
    return min(start, length), min(stop, length)


@scalar_kernel
def run_parallel_for(parallel_state: ParallelState, chunk_count: int, task: ParallelTask) -> None:
    """Run all chunks of `task`, and return when they have finished."""
    function, arguments = task
    if chunk_count == 1:
        _run_chunk(parallel_state, function, arguments, 0, 1)
        return
    parallel_state[TASK_FUNCTION] = function
    parallel_state[TASK_ARGUMENTS] = arguments
    parallel_state[CHUNK_COUNT] = chunk_count
    parallel_state[UNFINISHED_COUNT] = chunk_count - 1
    parallel_state[IS_TASK_ACTIVE] = True
    _atomic_add(parallel_state, UNCLAIMED_COUNT, chunk_count - 1)
    _run_chunk(parallel_state, function, arguments, 0, chunk_count)
    while _atomic_load(parallel_state, UNFINISHED_COUNT):
        _try_run_chunk(parallel_state)
    parallel_state[IS_TASK_ACTIVE] = False


@entry_point
def run_worker_loop(parallel_state: ParallelState) -> None:
    """Run chunks until `IS_STOPPED` is set, or `MAX_SPIN_COUNT` consecutive polls find none."""
    spin_count = 0
    while spin_count < MAX_SPIN_COUNT and not _atomic_load(parallel_state, IS_STOPPED):
        spin_count = 0 if _try_run_chunk(parallel_state) else spin_count + 1


@scalar_kernel
def _try_run_chunk(parallel_state: ParallelState) -> bool:
    """Claim and run one chunk. Return whether there was one.

    A task stays published while any of its chunks is unfinished, so it is read after the claim.
    """
    index = _atomic_load(parallel_state, UNCLAIMED_COUNT)
    if index == 0 or not _compare_and_swap(parallel_state, UNCLAIMED_COUNT, index, index - 1):
        _pause_cpu()
        return False
    function = parallel_state[TASK_FUNCTION]
    arguments = parallel_state[TASK_ARGUMENTS]
    _run_chunk(parallel_state, function, arguments, index, parallel_state[CHUNK_COUNT])
    _atomic_add(parallel_state, UNFINISHED_COUNT, -1)
    return True


@scalar_kernel
def _run_chunk(
    parallel_state: ParallelState, function: int, arguments: int, chunk_index: int, chunk_count: int
) -> None:
    if _call_trampoline(function, arguments, chunk_index, chunk_count):
        _atomic_add(parallel_state, FAILURE_COUNT, 1)


def _define_atomic(
    emit_operation: Callable[..., ir.Value], array_type: Type, operand_count: int
) -> Definition:
    """Define the intrinsic `(array, index, *operands) -> int64` on one element of an array."""

    def emit_atomic(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        array, index, *operands = arguments
        data = context.make_array(array_type)(context, builder, array).data
        return emit_operation(builder, builder.gep(data, [index]), *operands)

    return types.int64(array_type, *[types.int64] * (1 + operand_count)), emit_atomic


@intrinsic
def _atomic_load(typing_context: object, array: Type, index: Type) -> Definition:
    def emit_load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.load_atomic(address, "acquire", 8)

    return _define_atomic(emit_load, array, operand_count=0)


@intrinsic
def _atomic_add(typing_context: object, array: Type, index: Type, increment: Type) -> Definition:
    def emit_add(builder: ir.IRBuilder, address: ir.Value, increment: ir.Value) -> ir.Value:
        return builder.atomic_rmw("add", address, increment, "acq_rel")

    return _define_atomic(emit_add, array, operand_count=1)


@intrinsic
def _compare_and_swap(
    typing_context: object, array: Type, index: Type, expected: Type, replacement: Type
) -> Definition:
    """Store `replacement` if `array[index] == expected`. Return whether it was stored."""

    def emit_swap(
        builder: ir.IRBuilder, address: ir.Value, expected: ir.Value, replacement: ir.Value
    ) -> ir.Value:
        result = builder.cmpxchg(address, expected, replacement, "acq_rel", "acquire")
        return builder.zext(builder.extract_value(result, 1), _INT64)

    return _define_atomic(emit_swap, array, operand_count=2)


@intrinsic
def _call_trampoline(
    typing_context: object, function: Type, arguments: Type, chunk_index: Type, chunk_count: Type
) -> Definition:
    def emit_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        address, *operands = values
        return builder.call(builder.inttoptr(address, _TRAMPOLINE_TYPE.as_pointer()), operands)

    return types.int64(*[types.int64] * 4), emit_call


@intrinsic
def _pause_cpu(typing_context: object) -> Definition:
    """Emit x86's spin-wait hint, which yields the core to its other hardware thread."""

    def emit_pause(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            pause_type = ir.FunctionType(ir.VoidType(), [])
            name = "llvm.x86.sse2.pause"
            builder.call(cgutils.get_or_insert_function(builder.module, pause_type, name), [])

    return types.none(), emit_pause
