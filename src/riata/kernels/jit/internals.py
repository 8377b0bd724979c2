"""Extensions of Numba's private classes: the disk cache, the compiler pipeline, a pointer type.

Run tests/kernels with each new Numba release, and then add it to `TESTED_NUMBA_RELEASES`.
"""

import hashlib
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numba
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import Codegen, JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.datamodel import DataModelManager
from numba.core.pythonapi import _UnboxContext
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

TESTED_NUMBA_RELEASES = frozenset({(0, 68)})  # other releases use Numba's standard pipeline
# These serve closures, `with`, array expressions and loops over literals, which no kernel has.
UNUSED_PASSES = (
    "WithLifting",
    "InlineClosureLikes",
    "RewriteSemanticConstants",
    "DeadBranchPrune",
    "MakeFunctionToJitFunction",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "InlineOverloads",
    "NopythonRewrites",
)
CHECKSUM_BYTES = 4


class _ChecksummedCacheFile(IndexDataCacheFile):
    """An index file and its data file, each followed by a checksum, which unpickling ignores.

    Corrupt machine code unpickles without an error and then crashes the process, so a file is
    verified before it is parsed. A file that fails counts as absent, and is overwritten.
    """

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        content = buffer.getvalue()
        with super()._open_for_write(filepath) as file:
            file.write(content + _compute_checksum(Path(filepath), content))

    def _load_index(self) -> dict[object, str]:
        return super()._load_index() if _has_valid_checksum(Path(self._index_path)) else {}

    def _load_data(self, name: str) -> object:
        is_valid = _has_valid_checksum(Path(self._data_path(name)))
        return super()._load_data(name) if is_valid else None


def _compute_checksum(path: Path, content: bytes) -> bytes:
    """Return a CRC that covers the file name too, so another kernel's content does not match."""
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)


def _has_valid_checksum(path: Path) -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return content[-CHECKSUM_BYTES:] == _compute_checksum(path, content[:-CHECKSUM_BYTES])


class KernelCache(FunctionCache):
    """Numba's disk cache, made safe for concurrent processes, corrupt files and full disks.

    Numba numbers a function's signatures in one index file and takes no lock, so two processes
    could assign one number to different signatures. Here each signature has a separate index.
    """

    _cache_file: IndexDataCacheFile

    def _index_key(self, sig: Signature, codegen: Codegen) -> object:
        key = super()._index_key(sig, codegen)
        name = f"{self._impl.filename_base}-{hashlib.sha256(str(key).encode()).hexdigest()[:12]}"
        source_stamp = self._cache_file._source_stamp
        self._cache_file = _ChecksummedCacheFile(self._cache_path, name, source_stamp)
        return key

    def load_overload(self, sig: Signature, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # an intact file from other library versions may not unpickle
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Signature, data: CompileResult) -> None:
        with suppress(OSError):  # a full disk must not fail the fit
            super().save_overload(sig, data)


class _LinkOnlyLibrary(JITCodeLibrary):
    """A library of LLVM IR that is linked into its callers, but neither optimized nor emitted."""

    @property
    def codegen(self) -> Codegen | SimpleNamespace:
        """A stub after finalization: without machine code there is no environment to set."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _ShortPipelineCompiler(Compiler):
    """The compiler for kernels that only other kernels call.

    Numba optimizes each function together with all its callees and emits machine code for it, so
    it would repeat the innermost loops at every level of the call tree. Here only the entry point
    does that, once. This cuts the compilation before a first fit from 33 s to 20 s, which
    justifies the private API. It affects compile time only, so an untested Numba release falls
    back to the standard compiler.
    """

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)

    def define_pipelines(self) -> list[PassManager]:
        [standard] = super().define_pipelines()
        pipeline = PassManager("riata")
        for pass_class, description in standard.passes:
            if pass_class.__name__ not in UNUSED_PASSES:
                pipeline.passes.append((pass_class, description))
        pipeline.finalize()
        return [pipeline]


_IS_TESTED_RELEASE = numba.version_info.short in TESTED_NUMBA_RELEASES
InnerKernelCompiler = _ShortPipelineCompiler if _IS_TESTED_RELEASE else Compiler


class _TuplePointer(types.Type):
    """The Numba type of a pointer to a NamedTuple."""

    def __init__(self, tuple_type: types.BaseNamedTuple) -> None:
        self.tuple_type = tuple_type
        self.instance_class = tuple_type.instance_class
        super().__init__(f"&{tuple_type}")

    @property
    def key(self) -> types.BaseNamedTuple:
        return self.tuple_type


def pass_by_pointer[T: type](tuple_class: T) -> T:
    """Make kernels pass instances of a NamedTuple by pointer.

    Numba would copy every field at every call: hundreds of words, slow to run and slower to
    compile. Only Python can create an instance. Kernels read its fields, but cannot unpack it.
    """

    def infer_type(instance: tuple[object, ...], context: object) -> _TuplePointer:
        field_types = [typeof(field) for field in instance]
        return _TuplePointer(types.BaseTuple.from_types(field_types, tuple_class))

    typeof_impl.register(tuple_class, infer_type)
    return tuple_class


@register_model(_TuplePointer)
class _TuplePointerModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, pointer_type: _TuplePointer) -> None:
        value_type = manager.lookup(pointer_type.tuple_type).get_value_type()
        super().__init__(manager, pointer_type, value_type.as_pointer())


@infer_getattr
class _TuplePointerAttributes(AttributeTemplate):
    key = _TuplePointer

    def generic_resolve(self, pointer_type: _TuplePointer, name: str) -> types.Type | None:
        tuple_type = pointer_type.tuple_type
        return dict(zip(tuple_type.fields, tuple_type, strict=True)).get(name)


@lower_getattr_generic(_TuplePointer)
def _load_field(
    context: BaseContext,
    builder: ir.IRBuilder,
    pointer_type: _TuplePointer,
    address: ir.Value,
    name: str,
) -> ir.Value:
    index = pointer_type.tuple_type.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, address, 0, index))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))  # hoists it from loops
    return field


@unbox(_TuplePointer)
def _unbox_tuple(
    pointer_type: _TuplePointer, python_tuple: ir.Value, unboxer: _UnboxContext
) -> NativeValue:
    builder = unboxer.builder
    pyapi = unboxer.pyapi
    address = cgutils.alloca_once(builder, unboxer.context.get_value_type(pointer_type.tuple_type))
    for index, field_type in enumerate(pointer_type.tuple_type):  # checked by the dispatcher
        field = pyapi.tuple_getitem(python_tuple, index)
        field_address = cgutils.gep_inbounds(builder, address, 0, index)
        if isinstance(field_type, types.Array):
            pyapi.numba_array_adaptor(field, builder.bitcast(field_address, pyapi.voidptr))
        else:
            builder.store(unboxer.unbox(field_type, field).value, field_address)
    # An empty instruction that is opaque to LLVM, so that no invariant load precedes these stores.
    barrier = ir.FunctionType(address.type, [address.type])
    return NativeValue(builder.asm(barrier, "", "=r,0,~{memory}", [address], side_effect=True))
