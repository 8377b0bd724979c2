"""The innermost loops, written as explicit SIMD code with Numba's `intrinsic`.

LLVM's auto-vectorizer ends each loop with a scalar remainder, uses more accumulators than there
are registers, and compiles slowly. An operand here is three arguments: a C-ordered array, a tuple
of its row indices, and the offset at which each row starts. A 1-D array has the single row 0.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.cpython.unsafe.numbers import trailing_zeros as count_trailing_zeros
from numba.extending import intrinsic
from numba.types import Type

__all__ = [
    "INT8_LANE_COUNT",
    "add_scaled_rows",
    "compute_dots",
    "compute_dots_and_prefetch",
    "compute_int8_dots",
    "count_trailing_zeros",
]

type Values = Sequence[ir.Value]
type LoopBody = Callable[[ir.Value], None]
# What an intrinsic returns: its signature and its code generator.
type Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], object]]

ACCUMULATOR_COUNT = 8  # independent sums that saturate a processor's multipliers
INT8_LANE_COUNT = 16
MIN_PREFETCH_ROW_COUNT = 8
MIN_PREFETCH_LENGTH = 256  # elements
PREFETCH_DISTANCE = 64  # elements
_INT64 = ir.IntType(64)
_INT32 = ir.IntType(32)
_FASTMATH = ("reassoc", "contract")


def get_register_size(context: BaseContext) -> int:
    """Return the size of the target's SIMD registers in bytes."""
    return 64 if "+avx512f" in context.codegen().magic_tuple()[2] else 32


class _LoopEmitter:
    """Emits the IR of an intrinsic whose last argument is the loop's length."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> None:
        self.context = context
        self.builder = builder
        self.argument_types = signature.args
        self.arguments = arguments
        self.length = self._cast_index(arguments[-1], signature.args[-1])
        self.element_type = context.get_data_type(signature.args[0].dtype)
        self.lane_count = get_register_size(context) // context.get_abi_sizeof(self.element_type)

    def _cast_index(self, value: ir.Value, value_type: Type) -> ir.Value:
        return self.context.cast(self.builder, value, value_type, types.intp)

    def get_row_pointers(self, position: int, *, check_bounds: bool = True) -> list[ir.Value]:
        """Return a pointer to each row of the operand that starts at argument `position`."""
        builder = self.builder
        array_type, row_types, offset_type = self.argument_types[position : position + 3]
        array, rows, offset = self.arguments[position : position + 3]
        array = self.context.make_array(array_type)(self.context, builder, array)
        offset = self._cast_index(offset, offset_type)
        pointers = []
        for row, row_type in zip(cgutils.unpack_tuple(builder, rows), row_types, strict=True):
            start = [self._cast_index(row, row_type), offset][-array_type.ndim :]
            if self.context.enable_boundscheck and check_bounds:
                self._check_bounds(array, start)
            pointer = cgutils.get_item_pointer(self.context, builder, array_type, array, start)
            pointers.append(pointer)
        return pointers

    def _check_bounds(self, array: cgutils.Structure, first: Values) -> None:
        builder = self.builder
        last = [*first[:-1], builder.add(first[-1], builder.sub(self.length, _INT64(1)))]
        with builder.if_then(builder.icmp_signed(">", self.length, _INT64(0))):
            for axis, size in enumerate(cgutils.unpack_tuple(builder, array.shape)):
                for index in first[axis], last[axis]:
                    cgutils.do_boundscheck(self.context, builder, index, size)

    def emit_loop(self, start: ir.Value, step: int, body: LoopBody, overrun: int = 0) -> ir.Value:
        """Loop from `start` while `index + step <= length + overrun`. Return the final index."""
        builder = self.builder
        counter = cgutils.alloca_once_value(builder, start)
        test_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
        builder.branch(test_block)
        with builder.goto_block(test_block):
            index = builder.load(counter)
            stop = builder.add(index, _INT64(step - overrun))
            builder.cbranch(builder.icmp_signed("<=", stop, self.length), body_block, exit_block)
        builder.position_at_end(body_block)
        body(index)
        builder.store(builder.add(index, _INT64(step)), counter)
        builder.branch(test_block).set_metadata("llvm.loop", _create_loop_metadata(builder.module))
        builder.position_at_end(exit_block)
        return index

    def emit_prefetch_loop(self, pointers: Values, step: int, body: LoopBody) -> ir.Value:
        """Loop from 0 with prefetching, if the rows are many and long. Return the final index."""
        if len(pointers) < MIN_PREFETCH_ROW_COUNT:
            return _INT64(0)
        builder = self.builder

        def emit_unrolled_body(index: ir.Value) -> None:
            self.prefetch_rows(pointers, builder.add(index, _INT64(PREFETCH_DISTANCE)))
            body(index)
            body(builder.add(index, _INT64(step)))

        is_long = builder.icmp_signed(">=", self.length, _INT64(MIN_PREFETCH_LENGTH))
        start = builder.select(is_long, _INT64(0), self.length)
        stop = self.emit_loop(start, 2 * step, emit_unrolled_body)
        return builder.select(is_long, stop, _INT64(0))

    def prefetch_rows(self, pointers: Values, index: ir.Value, locality: int = 3) -> None:
        for pointer in pointers:
            address = self.builder.bitcast(self.builder.gep(pointer, [index]), cgutils.voidptr_t)
            arguments = [address, _INT32(0), _INT32(locality), _INT32(1)]
            self._call_intrinsic("prefetch.p0", ir.VoidType(), arguments)

    def get_vector_pointer(self, pointer: ir.Value, index: ir.Value, lane_count: int) -> ir.Value:
        vector_type = ir.VectorType(pointer.type.pointee, lane_count)
        return self.builder.bitcast(self.builder.gep(pointer, [index]), vector_type.as_pointer())

    def load_vector(self, pointer: ir.Value, index: ir.Value, lane_count: int) -> ir.Value:
        return self.builder.load(self.get_vector_pointer(pointer, index, lane_count), align=1)

    def load_masked(self, pointer: ir.Value, index: ir.Value, lane_count: int) -> ir.Value:
        """Load a vector with zeros for the elements past the length, which are not read."""
        builder = self.builder
        remaining = builder.trunc(builder.sub(self.length, index), _INT32)
        remaining = self.broadcast_scalar(remaining, lane_count)
        mask = builder.icmp_signed("<", _create_int_vector(range(lane_count)), remaining)
        zeros = ir.VectorType(self.element_type, lane_count)(None)
        arguments = [self.get_vector_pointer(pointer, index, lane_count), _INT32(1), mask, zeros]
        name = f"masked.load.v{lane_count}{self.element_type.intrinsic_name}.p0"
        return self._call_intrinsic(name, zeros.type, arguments)

    def broadcast_scalar(self, value: ir.Value, lane_count: int) -> ir.Value:
        zeros = ir.VectorType(value.type, lane_count)(None)
        vector = self.builder.insert_element(zeros, value, _INT32(0))
        return self.builder.shuffle_vector(vector, vector, _create_int_vector([0] * lane_count))

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        product = self.builder.fmul(left, right, flags=_FASTMATH)
        return self.builder.fadd(product, addend, flags=_FASTMATH)

    def sum_lanes(self, vectors: Values) -> list[ir.Value]:
        """Return each vector's horizontal sum as a double. Up to four are reduced together."""
        builder = self.builder
        count = len(vectors)
        if count > 4:
            return self.sum_lanes(vectors[:4]) + self.sum_lanes(vectors[4:])
        is_integer = isinstance(vectors[0].type.element, ir.IntType)
        add = builder.add if is_integer else builder.fadd
        to_double = builder.sitofp if is_integer else builder.fpext

        def add_lane_pairs(left: ir.Value, right: ir.Value, lanes: range, shift: int) -> ir.Value:
            masks = _create_int_vector(lanes), _create_int_vector([k + shift for k in lanes])
            return add(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        while (half := vectors[0].type.count // 2) >= count:
            vectors = [add_lane_pairs(vector, vector, range(half), half) for vector in vectors]
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [add_lane_pairs(*pair, range(0, 2 * count, 2), 1) for pair in pairs]
        return [
            to_double(builder.extract_element(vectors[0], _INT32(k)), ir.DoubleType())
            for k in range(count)
        ]

    def _call_intrinsic(self, name: str, return_type: ir.Type, arguments: Values) -> ir.Value:
        module = self.builder.module
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(module, function_type, f"llvm.{name}")
        return self.builder.call(function, arguments)


def _create_int_vector(values: Sequence[int]) -> ir.Constant:
    return ir.VectorType(_INT32, len(values))(list(values))


def _create_loop_metadata(module: ir.Module) -> ir.MDValue:
    """Return a node that disables unrolling and vectorization. It must list itself first."""
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", _INT32(1)]),
    ]
    node = ir.MDValue(module, hints, str(len(module.metadata)))
    node.operands = (node, *hints)
    return node


def _emit_dots(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> ir.Value:
    emitter = _LoopEmitter(context, builder, signature, arguments)
    lane_count = emitter.lane_count
    lefts = emitter.get_row_pointers(0)
    rights = emitter.get_row_pointers(3)
    has_prefetch_operand = len(arguments) > 7
    prefetched = emitter.get_row_pointers(6, check_bounds=False) if has_prefetch_operand else []
    unroll_count = min(max(ACCUMULATOR_COUNT // (len(lefts) * len(rights)), 1), 4)
    zeros = ir.VectorType(emitter.element_type, lane_count)(None)
    tiles = [
        [[cgutils.alloca_once_value(builder, zeros) for _ in rights] for _ in lefts]
        for _ in range(unroll_count)
    ]

    def emit_step(index: ir.Value, tile_count: int = 1, *, is_masked: bool = False) -> None:
        load = emitter.load_masked if is_masked else emitter.load_vector
        emitter.prefetch_rows(prefetched, builder.lshr(index, _INT64(1)), locality=2)
        for tile in tiles[:tile_count]:
            left_vectors = [load(pointer, index, lane_count) for pointer in lefts]
            for b, pointer in enumerate(rights):
                right = load(pointer, index, lane_count)
                for left, sums in zip(left_vectors, tile, strict=True):
                    builder.store(emitter.multiply_add(left, right, builder.load(sums[b])), sums[b])
            index = builder.add(index, _INT64(lane_count))

    def reduce_row(a: int) -> ir.Value:
        vectors = [
            reduce(builder.fadd, [builder.load(tile[a][b]) for tile in tiles])
            for b in range(len(rights))
        ]
        return context.make_tuple(builder, signature.return_type.dtype, emitter.sum_lanes(vectors))

    stop = emitter.emit_prefetch_loop(rights if len(lefts) == 1 else [], lane_count, emit_step)
    stop = emitter.emit_loop(stop, unroll_count * lane_count, lambda i: emit_step(i, unroll_count))
    emitter.emit_loop(stop, lane_count, lambda i: emit_step(i, is_masked=True), lane_count - 1)
    result_rows = [reduce_row(a) for a in range(len(lefts))]
    return context.make_tuple(builder, signature.return_type, result_rows)


def _get_tile_type(left_rows: Type, right_rows: Type) -> Type:
    return types.UniTuple(types.UniTuple(types.float64, len(right_rows)), len(left_rows))


@intrinsic
def compute_dots(
    typing_context: object,
    left: Type,
    left_rows: Type,
    left_offset: Type,
    right: Type,
    right_rows: Type,
    right_offset: Type,
    length: Type,
) -> Definition:
    """Return the dot product of each left row with each right row, as `result[a][b]`.

    Both arrays are float64, or both float32. Three left rows and four right rows are fastest.
    """
    operands = left, left_rows, left_offset, right, right_rows, right_offset
    return _get_tile_type(left_rows, right_rows)(*operands, length), _emit_dots


@intrinsic
def compute_dots_and_prefetch(
    typing_context: object,
    left: Type,
    left_rows: Type,
    left_offset: Type,
    right: Type,
    right_rows: Type,
    right_offset: Type,
    prefetched: Type,
    prefetched_rows: Type,
    prefetched_offset: Type,
    length: Type,
) -> Definition:
    """Run `compute_dots`, and prefetch `length // 2` elements, which may be out of bounds."""
    operands = left, left_rows, left_offset, right, right_rows, right_offset
    prefetch_operand = prefetched, prefetched_rows, prefetched_offset
    return _get_tile_type(left_rows, right_rows)(*operands, *prefetch_operand, length), _emit_dots


def _emit_int8_dots(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> ir.Value:
    emitter = _LoopEmitter(context, builder, signature, arguments)
    wide_type = ir.VectorType(_INT32, INT8_LANE_COUNT)
    pointers = emitter.get_row_pointers(0)
    lefts = pointers[: len(pointers) // 2]
    prefetched = pointers[len(lefts) :]
    [right] = emitter.get_row_pointers(3)
    zeros = _create_int_vector([0] * (INT8_LANE_COUNT // 2))
    accumulators = [cgutils.alloca_once_value(builder, zeros) for _ in lefts]

    def emit_step(index: ir.Value) -> None:
        emitter.prefetch_rows(prefetched, index)
        factors = builder.sext(emitter.load_vector(right, index, INT8_LANE_COUNT), wide_type)
        for pointer, accumulator in zip(lefts, accumulators, strict=True):
            codes = builder.sext(emitter.load_vector(pointer, index, INT8_LANE_COUNT), wide_type)
            terms = builder.mul(codes, factors)
            # Processors multiply and add adjacent lanes in one instruction.
            masks = (_create_int_vector(range(k, INT8_LANE_COUNT, 2)) for k in (0, 1))
            even, odd = (builder.shuffle_vector(terms, terms, mask) for mask in masks)
            total = builder.add(builder.load(accumulator), builder.add(even, odd))
            builder.store(total, accumulator)

    emitter.emit_loop(_INT64(0), INT8_LANE_COUNT, emit_step)
    sums = emitter.sum_lanes([builder.load(accumulator) for accumulator in accumulators])
    return context.make_tuple(builder, signature.return_type, sums)


@intrinsic
def compute_int8_dots(
    typing_context: object,
    left: Type,
    left_rows: Type,
    left_offset: Type,
    right: Type,
    right_row: Type,
    right_offset: Type,
    length: Type,
) -> Definition:
    """Return the dot products of int8 rows with one int16 row, accumulated in int32.

    Only the first half of `left_rows` is multiplied; the second half is prefetched for the next
    call. `length` is a multiple of `INT8_LANE_COUNT`.
    """
    return_type = types.UniTuple(types.float64, len(left_rows) // 2)
    operands = left, left_rows, left_offset, right, right_row, right_offset
    return return_type(*operands, length), _emit_int8_dots


def _emit_scaled_rows(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> None:
    emitter = _LoopEmitter(context, builder, signature, arguments)
    sources = emitter.get_row_pointers(0)
    [destination] = emitter.get_row_pointers(3)
    *_, scales, _ = arguments

    def create_body(lane_count: int) -> LoopBody:
        scalars = cgutils.unpack_tuple(builder, scales)
        factors = [emitter.broadcast_scalar(scalar, lane_count) for scalar in scalars]

        def emit_step(index: ir.Value) -> None:
            total = emitter.load_vector(destination, index, lane_count)
            for pointer, factor in zip(sources, factors, strict=True):
                vector = emitter.load_vector(pointer, index, lane_count)
                total = emitter.multiply_add(vector, factor, total)
            address = emitter.get_vector_pointer(destination, index, lane_count)
            builder.store(total, address, align=1)

        return emit_step

    vector_body = create_body(emitter.lane_count)
    stop = emitter.emit_prefetch_loop(sources, emitter.lane_count, vector_body)
    stop = emitter.emit_loop(stop, emitter.lane_count, vector_body)
    emitter.emit_loop(stop, 1, create_body(1))


@intrinsic
def add_scaled_rows(
    typing_context: object,
    array: Type,
    rows: Type,
    offset: Type,
    out: Type,
    out_row: Type,
    out_offset: Type,
    scales: Type,
    length: Type,
) -> Definition:
    """Add the sum of `scales[k] * array[rows[k], offset:]` to `out[out_row[0], out_offset:]`."""
    operands = array, rows, offset, out, out_row, out_offset
    return types.none(*operands, scales, length), _emit_scaled_rows
