"""Two processor instructions that Numba has no name for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE = 64


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Asks for ``array[index]`` ahead of need. It reads nothing, so the index may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        offset = builder.mul(context.cast(builder, arguments[1], index, types.intp), cgutils.intp_t(size))
        type_ = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, type_, "llvm.prefetch.p0")
        read, keep_close, data_cache = map(cgutils.int32_t, (0, 3, 1))
        for line in {*range(0, size, _CACHE_LINE), (size - 1) * (size > 8)}:  # a record may straddle lines
            address = cgutils.pointer_add(
                builder, data, builder.add(offset, cgutils.intp_t(line)), cgutils.voidptr_t
            )
            builder.call(function, [address, read, keep_close, data_cache])

    return types.void(array, index), generate


def _memory_fence(typing_context: Any) -> Any:
    """Keeps reads and writes on their side of it, for memory that the operating system writes too."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


prefetch: Any = intrinsic(_prefetch)
memory_fence: Any = intrinsic(_memory_fence)
