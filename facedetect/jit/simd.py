"""SIMD vectors for kernels: short, fixed-length arrays that live in vector registers.

A kernel that evaluates 32 windows at once is written as if on NumPy arrays of 32 elements, which
is what these functions use when called from Python. Under numba each is lowered to an LLVM vector
operation, which LLVM compiles for the host processor: AVX-512, AVX2, NEON or scalar code.

Vectors support `+ - * / & | ^ << >>` and comparisons, with a vector of the same type or with a
scalar, which is first cast to the element type. Integers wrap on overflow. Bounds are not checked:
an array that is loaded from needs VECTOR_WIDTH elements of padding at its end.

Each function's Python body is its specification. The `_lower_*` function below it generates the
equivalent LLVM IR, and is not needed to understand the detector.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

VECTOR_WIDTH = 32  # lanes
TRANSPOSE_WIDTH = 8  # see `load_transposed`; eight 16-bit elements fill a 128-bit register
CACHE_LINE_BYTES = 64

type Vector = Any  # a NumPy array in Python, a VectorType under numba
type Lowering = Callable[[LoweringCall], Any]

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


def allocate_aligned(size: int, dtype: Any) -> np.ndarray:
    """Return a zeroed, cache-line-aligned 1-D array of `size` + 2 * VECTOR_WIDTH elements.

    The padding allows a vector load or store at any of the first `size` indices.
    """
    byte_count = (size + 2 * VECTOR_WIDTH) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype)


class VectorType(types.Type):
    """The numba type of a vector of `count` elements of the numba type `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


class LoweringCall:
    """One call of a SIMD operation, as passed to its lowering.

    Attributes:
        context: The numba target context.
        builder: The llvmlite IR builder.
        arguments: The arguments as LLVM values.
        argument_types: Their numba types.
        return_type: The numba type of the result.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.arguments = arguments
        self.argument_types = signature.args
        self.return_type = signature.return_type

    def cast_scalar(self, index: int, dtype: Any) -> Any:
        """Return the scalar argument `index`, cast to the numba type `dtype`."""
        value, value_type = self.arguments[index], self.argument_types[index]
        return self.context.cast(self.builder, value, value_type, dtype)

    def get_vector(self, index: int, vector_type: VectorType) -> Any:
        """Return argument `index` as a vector; a scalar is broadcast to `vector_type`."""
        if isinstance(self.argument_types[index], VectorType):
            return self.arguments[index]
        undefined = self.context.get_value_type(vector_type)(ir.Undefined)
        scalar = self.cast_scalar(index, vector_type.dtype)
        vector = self.builder.insert_element(undefined, scalar, _INT32(0))
        return self.shuffle(vector, vector, [0] * vector_type.count)

    def get_array_data(self, index: int) -> Any:
        """Return the data pointer of the array argument `index`."""
        array_class = self.context.make_array(self.argument_types[index])
        return array_class(self.context, self.builder, self.arguments[index]).data

    def get_pointer(self, vector_type: VectorType) -> Any:
        """Return a `vector_type` pointer to `array[start]`, which are the first two arguments."""
        element = self.builder.gep(self.get_array_data(0), [self.cast_scalar(1, types.intp)])
        return self.builder.bitcast(element, self.context.get_value_type(vector_type).as_pointer())

    def shuffle(self, first: Any, second: Any, indices: Sequence[int]) -> Any:
        """Return the elements at constant `indices` of two concatenated LLVM vectors."""
        mask = ir.VectorType(_INT32, len(indices))(list(indices))
        return self.builder.shuffle_vector(first, second, mask)

    def compare_arguments(self, symbol: str, vector_type: VectorType) -> Any:
        """Return the mask of comparing the first two arguments with an operator such as "<"."""
        if vector_type.is_float:
            compare = self.builder.fcmp_ordered
        elif vector_type.is_signed:
            compare = self.builder.icmp_signed
        else:
            compare = self.builder.icmp_unsigned
        return compare(symbol, self.get_vector(0, vector_type), self.get_vector(1, vector_type))


def register_lowering(
    function: Any, infer_type: Callable[..., Any], *signatures: Any
) -> Callable[[Lowering], None]:
    """Return a decorator that registers a function as the LLVM lowering of `function`.

    Define the lowering in the same file as `function`: the kernel cache hashes that file.

    Args:
        function: The Python function or operator that kernels call.
        infer_type: Maps the numba types of the arguments to the return type, or to None if they
            are unsupported. numba inspects its signature, so it must name each parameter.
        *signatures: The tuples of argument type classes to lower; by default, any.
    """

    def register(lower: Lowering) -> None:
        type_callable(function)(lambda context: infer_type)
        for signature in signatures or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *signature)(lambda *call: lower(LoweringCall(*call)))

    return register


def infer_common_type(first: Any, second: Any) -> Any:
    """Return the VectorType of two operands that are each of that type or scalar, or else None."""
    non_scalars = {operand for operand in (first, second) if not isinstance(operand, types.Number)}
    common_type = non_scalars.pop() if len(non_scalars) == 1 else None
    return common_type if isinstance(common_type, VectorType) else None


def infer_vector_type(dtype: Any, count: Any) -> Any:
    """Return the VectorType of `count` elements, or None unless `count` is an integer literal."""
    is_constant = isinstance(count, types.IntegerLiteral)
    return VectorType(dtype, count.literal_value) if is_constant else None


def load(array: np.ndarray, start: Any, count: int) -> Vector:
    """Load `count` (a constant) consecutive elements from flat index `start` of a C array."""
    return array.reshape(-1)[start : start + count].copy()


@register_lowering(load, lambda array, start, count: infer_vector_type(array.dtype, count))
def _lower_load(call: LoweringCall) -> Any:
    return call.builder.load(call.get_pointer(call.return_type), align=1)


def load_strided(array: np.ndarray, start: Any, stride: int) -> Vector:
    """Load VECTOR_WIDTH elements that are `stride` (a constant) apart.

    Compiled code reads all `stride * VECTOR_WIDTH` elements from `start`.
    """
    return array.reshape(-1)[start : start + stride * VECTOR_WIDTH : stride].copy()


@register_lowering(
    load_strided,
    lambda array, start, stride: (
        infer_vector_type(array.dtype, stride) and VectorType(array.dtype, VECTOR_WIDTH)
    ),
)
def _lower_load_strided(call: LoweringCall) -> Any:
    stride = call.argument_types[2].literal_value
    span_type = VectorType(call.return_type.dtype, stride * VECTOR_WIDTH)
    span = call.builder.load(call.get_pointer(span_type), align=1)
    return call.shuffle(span, span, range(0, span_type.count, stride))


def load_transposed(array: np.ndarray, start: Any, offsets: np.ndarray) -> tuple[Vector, ...]:
    """Return `array[start + k + offsets]` for each k below TRANSPOSE_WIDTH.

    `offsets` has VECTOR_WIDTH elements. Compiled code does one contiguous load for each offset
    and transposes in registers, with no gather instruction.
    """
    return tuple(
        array.reshape(-1)[start + k + offsets.astype(np.intp)] for k in range(TRANSPOSE_WIDTH)
    )


@register_lowering(
    load_transposed,
    lambda array, start, offsets: types.UniTuple(
        VectorType(array.dtype, VECTOR_WIDTH), TRANSPOSE_WIDTH
    ),
)
def _lower_load_transposed(call: LoweringCall) -> Any:
    context, builder, side = call.context, call.builder, TRANSPOSE_WIDTH
    row_type = VectorType(call.argument_types[0].dtype, side)
    element_pointer_type = context.get_value_type(row_type.dtype).as_pointer()
    row_pointer_type = context.get_value_type(row_type).as_pointer()
    base = builder.bitcast(call.get_pointer(row_type), element_pointer_type)
    offsets = call.get_array_data(2)
    rows = []
    for lane in range(VECTOR_WIDTH):
        offset = builder.load(builder.gep(offsets, [_INT32(lane)]))
        offset = context.cast(builder, offset, call.argument_types[2].dtype, types.intp)
        pointer = builder.bitcast(builder.gep(base, [offset]), row_pointer_type)
        rows.append(builder.load(pointer, align=1))
    # Concatenate the rows into `side` vectors, which hold square matrices side by side.
    while len(rows) > side:
        rows = [
            call.shuffle(rows[index], rows[index + side], range(2 * rows[0].type.count))
            for index in range(len(rows))
            if index // side % 2 == 0
        ]
    # Transpose every matrix by interleaving groups of 1, 2 and 4 elements of two rows.
    for group_size in (1 << power for power in range(side.bit_length() - 1)):
        interleaved = [
            lane // side * side
            + lane % side // (2 * group_size) * group_size
            + lane % group_size
            + lane // group_size % 2 * VECTOR_WIDTH
            for lane in range(VECTOR_WIDTH)
        ]
        rows = [
            call.shuffle(rows[row], rows[row + group_size], [lane + half for lane in interleaved])
            for row in range(side)
            if row // group_size % 2 == 0
            for half in (0, side // 2)
        ]
    return context.make_tuple(builder, call.return_type, rows)


def allocate_on_stack(dtype: Any, count: int) -> np.ndarray:
    """Return an uninitialized array of `count` (a small constant) elements on the stack."""
    return np.empty(count, dtype)


@register_lowering(
    allocate_on_stack,
    lambda dtype, count: infer_vector_type(dtype, count) and types.Array(dtype.dtype, 1, "C"),
)
def _lower_allocate_on_stack(call: LoweringCall) -> Any:
    context, count = call.context, call.argument_types[1].literal_value
    element_type = context.get_data_type(call.return_type.dtype)
    data = cgutils.alloca_once(call.builder, element_type, count)
    data.align = CACHE_LINE_BYTES
    shape = [_INT64(count)]
    item_size = _INT64(context.get_abi_sizeof(element_type))
    array = context.make_array(call.return_type)(context, call.builder)
    context.populate_array(
        array, data=data, shape=shape, strides=[item_size], itemsize=item_size, meminfo=None
    )
    return array._getvalue()


def store(array: np.ndarray, start: Any, values: Vector) -> None:
    """Store a vector at flat index `start` of a C array of the same element type."""
    array.reshape(-1)[start : start + len(values)] = values


@register_lowering(
    store, lambda array, start, values: types.none if array.dtype == values.dtype else None
)
def _lower_store(call: LoweringCall) -> Any:
    call.builder.store(call.arguments[2], call.get_pointer(call.argument_types[2]), align=1)
    return call.context.get_dummy_value()


def broadcast(value: Any, count: int) -> Vector:
    """Return a vector of `count` (a constant) copies of a NumPy scalar."""
    return np.full(count, value)


@register_lowering(broadcast, lambda value, count: infer_vector_type(types.unliteral(value), count))
def _lower_broadcast(call: LoweringCall) -> Any:
    return call.get_vector(0, call.return_type)


def cast(values: Vector, dtype: Any) -> Vector:
    """Convert each element to `dtype`. Floats are truncated, and must be in its range."""
    return values.astype(dtype)


@register_lowering(cast, lambda values, dtype: VectorType(dtype.dtype, values.count))
def _lower_cast(call: LoweringCall) -> Any:
    builder, source, target = call.builder, call.argument_types[0], call.return_type
    is_narrowing = target.dtype.bitwidth < source.dtype.bitwidth
    if source.is_float and target.is_float:
        convert = builder.fptrunc if is_narrowing else builder.fpext
    elif source.is_float:
        convert = builder.fptosi
    elif target.is_float:
        convert = builder.sitofp if source.is_signed else builder.uitofp
    elif is_narrowing:
        convert = builder.trunc
    else:
        convert = builder.sext if source.is_signed else builder.zext
    return convert(call.arguments[0], call.context.get_value_type(target))


def where(mask: Vector, if_true: Any, if_false: Any) -> Vector:
    """Select element by element. If neither choice is a vector, both must be NumPy scalars."""
    return np.where(mask, if_true, if_false)


@register_lowering(
    where,
    lambda mask, if_true, if_false: (
        infer_common_type(if_true, if_false) or VectorType(types.unliteral(if_true), mask.count)
    ),
)
def _lower_where(call: LoweringCall) -> Any:
    choices = call.get_vector(1, call.return_type), call.get_vector(2, call.return_type)
    return call.builder.select(call.arguments[0], *choices)


def to_bitmask(mask: Vector) -> int:
    """Pack a boolean vector into an integer, with lane 0 in the least significant bit."""
    return sum(1 << int(lane) for lane in np.flatnonzero(mask))


@register_lowering(to_bitmask, lambda mask: types.int64)
def _lower_to_bitmask(call: LoweringCall) -> Any:
    bitmask = call.builder.bitcast(call.arguments[0], ir.IntType(call.argument_types[0].count))
    return call.builder.zext(bitmask, _INT64)


def popcount(word: int) -> int:
    """Count the set bits of a non-negative integer."""
    return int(word).bit_count()


@register_lowering(popcount, lambda word: types.int64)
def _lower_popcount(call: LoweringCall) -> Any:
    return call.builder.ctpop(call.cast_scalar(0, types.int64))


def sqrt(values: Vector) -> Vector:
    """Return the square root of each element of a float vector."""
    return np.sqrt(values)


@register_lowering(sqrt, lambda values: values)
def _lower_sqrt(call: LoweringCall) -> Any:
    llvm_type = call.arguments[0].type
    name = f"llvm.sqrt.v{call.return_type.count}f{call.return_type.dtype.bitwidth}"
    intrinsic = cgutils.get_or_insert_function(
        call.builder.module, ir.FunctionType(llvm_type, [llvm_type]), name
    )
    return call.builder.call(intrinsic, call.arguments)


def take(values: Vector, indices: Vector) -> Vector:
    """Return `values[indices]`, which is one permute instruction on many processors."""
    return values[indices]


@register_lowering(take, lambda values, indices: VectorType(values.dtype, indices.count))
def _lower_take(call: LoweringCall) -> Any:
    builder = call.builder
    values, indices = call.arguments
    result = call.context.get_value_type(call.return_type)(ir.Undefined)
    for lane in map(_INT32, range(call.return_type.count)):
        element = builder.extract_element(values, builder.extract_element(indices, lane))
        result = builder.insert_element(result, element, lane)
    return result


def multiply_add_pairs(first: Vector, second: Vector) -> Vector:
    """Multiply two int16 vectors and add adjacent products, giving half as many int32.

    This is one instruction on x86 (pmaddwd).
    """
    return (first.astype(np.int32) * second).reshape(-1, 2).sum(axis=1, dtype=np.int32)


@register_lowering(
    multiply_add_pairs, lambda first, second: VectorType(types.int32, first.count // 2)
)
def _lower_multiply_add_pairs(call: LoweringCall) -> Any:
    builder, count = call.builder, call.argument_types[0].count
    first, second = (builder.sext(value, ir.VectorType(_INT32, count)) for value in call.arguments)
    products = builder.mul(first, second)
    even, odd = (call.shuffle(products, products, range(start, count, 2)) for start in (0, 1))
    return builder.add(even, odd)


def prefix_sum(values: Vector, previous: Vector) -> Vector:
    """Return the inclusive prefix sums of integers, plus the last element of `previous`."""
    return np.cumsum(values, dtype=values.dtype) + previous[-1]


@register_lowering(prefix_sum, infer_common_type)
def _lower_prefix_sum(call: LoweringCall) -> Any:
    sums, previous = call.arguments
    count = call.return_type.count
    zeros = sums.type(None)
    for shift in (1 << power for power in range(count.bit_length() - 1)):
        shifted = call.shuffle(zeros, sums, range(count - shift, 2 * count - shift))
        sums = call.builder.add(sums, shifted)
    return call.builder.add(sums, call.shuffle(previous, previous, [count - 1] * count))


def reduce_sum(values: Vector) -> Any:
    """Sum a float vector by repeatedly adding its halves, so every processor rounds alike."""
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return values[0]


@register_lowering(reduce_sum, lambda values: values.dtype)
def _lower_reduce_sum(call: LoweringCall) -> Any:
    (sums,) = call.arguments
    while (half := sums.type.count // 2) > 0:
        halves = (call.shuffle(sums, sums, range(start, start + half)) for start in (0, half))
        sums = call.builder.fadd(*halves)
    return call.builder.extract_element(sums, _INT32(0))


def reverse(values: Vector) -> Vector:
    """Return the elements in reverse order."""
    return values[::-1]


@register_lowering(reverse, lambda values: values)
def _lower_reverse(call: LoweringCall) -> Any:
    (values,) = call.arguments
    return call.shuffle(values, values, range(call.return_type.count)[::-1])


def minimum(first: Vector, second: Any) -> Vector:
    """Return the element-wise minimum of a vector and a vector or scalar."""
    return np.minimum(first, second)


def maximum(first: Vector, second: Any) -> Vector:
    """Return the element-wise maximum of a vector and a vector or scalar."""
    return np.maximum(first, second)


def _register_extremum(function: Any, symbol: str) -> None:
    @register_lowering(function, infer_common_type)
    def lower(call: LoweringCall) -> Any:
        vector_type = call.return_type
        choices = call.get_vector(0, vector_type), call.get_vector(1, vector_type)
        return call.builder.select(call.compare_arguments(symbol, vector_type), *choices)


_OPERATOR_SIGNATURES = (
    (VectorType, VectorType),
    (VectorType, types.Number),
    (types.Number, VectorType),
)


def _register_arithmetic(name: str, signed: str, unsigned: str, floating: str) -> None:
    """Lower operator `name` and its in-place form to the builder method for each element kind."""

    def lower(call: LoweringCall) -> Any:
        vector_type = call.return_type
        integer = signed if vector_type.is_signed else unsigned
        instruction = getattr(call.builder, floating if vector_type.is_float else integer)
        return instruction(call.get_vector(0, vector_type), call.get_vector(1, vector_type))

    for function in getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__"):
        register_lowering(function, infer_common_type, *_OPERATOR_SIGNATURES)(lower)


def _register_comparison(function: Any, symbol: str) -> None:
    def infer_mask_type(first: Any, second: Any) -> Any:
        vector_type = infer_common_type(first, second)
        return vector_type and VectorType(types.boolean, vector_type.count)

    @register_lowering(function, infer_mask_type, *_OPERATOR_SIGNATURES)
    def lower(call: LoweringCall) -> Any:
        return call.compare_arguments(symbol, infer_common_type(*call.argument_types))


_register_extremum(minimum, "<")
_register_extremum(maximum, ">")
_register_arithmetic("add", "add", "add", "fadd")
_register_arithmetic("sub", "sub", "sub", "fsub")
_register_arithmetic("mul", "mul", "mul", "fmul")
_register_arithmetic("truediv", "", "", "fdiv")
_register_arithmetic("and", "and_", "and_", "")
_register_arithmetic("or", "or_", "or_", "")
_register_arithmetic("xor", "xor", "xor", "")
_register_arithmetic("lshift", "shl", "shl", "")
_register_arithmetic("rshift", "ashr", "lshr", "")
_register_comparison(operator.lt, "<")
_register_comparison(operator.le, "<=")
_register_comparison(operator.gt, ">")
_register_comparison(operator.ge, ">=")
_register_comparison(operator.eq, "==")
