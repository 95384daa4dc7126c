"""Table lookup on a vector of bytes, with one lowering for each instruction set."""

from itertools import batched
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from facedetect.jit.simd import LoweringCall, Vector, register_lowering

TABLE_SIZE = 16  # entries that one byte shuffle selects from

# CPU feature -> LLVM intrinsic and its width in bytes, widest first.
_SHUFFLE_INTRINSICS = {
    "+avx512bw": ("llvm.x86.avx512.pshuf.b.512", 64),
    "+avx2": ("llvm.x86.avx2.pshuf.b", 32),
    "+ssse3": ("llvm.x86.ssse3.pshuf.b.128", 16),
}
_NEON_INTRINSIC = "llvm.aarch64.neon.tbl1.v16i8", 16  # every 64-bit ARM processor has it


def look_up_bytes(table: Vector, indices: Vector) -> Vector:
    """Return `table[indices]` for TABLE_SIZE int8 entries and a multiple of 64 int8 indices."""
    return table[indices]


@register_lowering(look_up_bytes, lambda table, indices: indices)
def _lower_look_up_bytes(call: LoweringCall) -> Any:
    triple, _, cpu_features = call.context.codegen().magic_tuple()
    table, indices = call.arguments
    return emit_byte_lookup(call.builder, table, indices, triple, cpu_features)


def emit_byte_lookup(builder: Any, table: Any, indices: Any, triple: str, cpu_features: str) -> Any:
    """Emit the IR of `look_up_bytes` for a target triple and its comma-separated features."""

    def shuffle(first: Any, second: Any, order: Any) -> Any:
        mask = ir.VectorType(ir.IntType(32), len(order))(list(order))
        return builder.shuffle_vector(first, second, mask)

    intrinsic = _select_intrinsic(triple, cpu_features.split(","))
    if intrinsic is None:
        result = indices.type(None)
        for entry in range(TABLE_SIZE):
            matches = builder.icmp_signed("==", indices, indices.type([entry] * indices.type.count))
            value = shuffle(table, table, [entry] * indices.type.count)
            result = builder.select(matches, value, result)
        return result

    name, width = intrinsic
    # A wide shuffle selects within each 16 bytes, so each 16 get a copy of the table.
    table = shuffle(table, table, [*range(TABLE_SIZE)] * (width // TABLE_SIZE))
    signature = ir.FunctionType(table.type, [table.type, table.type])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    parts = [
        builder.call(function, [table, shuffle(indices, indices, range(start, start + width))])
        for start in range(0, indices.type.count, width)
    ]
    while len(parts) > 1:
        order = range(2 * parts[0].type.count)
        parts = [shuffle(first, second, order) for first, second in batched(parts, 2, strict=True)]
    return parts[0]


def _select_intrinsic(triple: str, cpu_features: list[str]) -> tuple[str, int] | None:
    if triple.startswith(("aarch64", "arm64")):
        return _NEON_INTRINSIC
    supported = (value for key, value in _SHUFFLE_INTRINSICS.items() if key in cpu_features)
    return next(supported, None)
