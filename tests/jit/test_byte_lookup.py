"""Every lowering of the byte table lookup: run where this processor can, compiled otherwise."""

import ctypes

import numpy as np
import pytest
from llvmlite import binding, ir

from facedetect.jit.byte_lookup import TABLE_SIZE, emit_byte_lookup

INDEX_COUNT = 128
X86 = "x86_64-unknown-linux-gnu"
# The target triple, its features, and the instruction that the lookup must compile to.
TARGETS = {
    "AVX-512": (X86, "+avx512f,+avx512bw,+avx2", "vpshufb"),
    "AVX2": (X86, "+avx2", "vpshufb"),
    "SSSE3": (X86, "+ssse3", "pshufb"),
    "generic": (X86, "", "pcmpeqb"),
    "NEON": ("aarch64-unknown-linux-gnu", "", "tbl"),
}


def compile_lookup(triple, features):
    """Return the module of `look_up(table, indices, output)`, and its target machine."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    table_type, index_type = (ir.VectorType(ir.IntType(8), n) for n in (TABLE_SIZE, INDEX_COUNT))
    pointer_types = [each.as_pointer() for each in (table_type, index_type, index_type)]
    module = ir.Module()
    module.triple = triple
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), pointer_types), "look_up")
    builder = ir.IRBuilder(function.append_basic_block())
    table, indices = (builder.load(pointer, align=1) for pointer in function.args[:2])
    result = emit_byte_lookup(builder, table, indices, triple, features)
    builder.store(result, function.args[2], align=1)
    builder.ret_void()
    machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    return binding.parse_assembly(str(module)), machine


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_gets_its_instruction(name):
    triple, features, instruction = TARGETS[name]
    module, machine = compile_lookup(triple, features)
    assembly = machine.emit_assembly(module)
    assert f"\t{instruction}\t" in assembly
    assert ("zmm" in assembly) == (name == "AVX-512")


@pytest.mark.parametrize("name", TARGETS)
def test_each_lowering_matches_numpy(name):
    triple, features, _ = TARGETS[name]
    host_triple = binding.get_process_triple()
    host_features = set(binding.get_host_cpu_features().flatten().split(","))
    is_same_architecture = host_triple.replace("arm64", "aarch64")[:6] == triple[:6]
    if not (is_same_architecture and host_features >= set(features.split(",")) - {""}):
        pytest.skip(f"this processor cannot run {name}")
    engine = binding.create_mcjit_compiler(*compile_lookup(host_triple, features))
    engine.finalize_object()
    look_up = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address("look_up"))
    rng = np.random.default_rng(0)
    table = rng.integers(-128, 128, TABLE_SIZE).astype(np.int8)
    indices = rng.integers(TABLE_SIZE, size=INDEX_COUNT).astype(np.int8)
    output = np.zeros(INDEX_COUNT, np.int8)
    look_up(table.ctypes.data, indices.ctypes.data, output.ctypes.data)
    np.testing.assert_array_equal(output, table[indices])
