import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding, ir

from simulflow.base import tiles
from tests.support.int8_products import assert_extreme_products_are_exact
from tests.support.paths import REPOSITORY_ROOT


def test_int8_sums_are_exact():
    assert_extreme_products_are_exact()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")
@pytest.mark.parametrize("cpu", ["haswell", "generic"])
def test_int8_sums_are_exact_on_older_instruction_sets(cpu):
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "tests.support.int8_products"]
    subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, check=True)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("x86_64-linux-gnu", "haswell", "", "vpmaddubsw"),
        ("x86_64-linux-gnu", "alderlake", "+avx2,+avxvnni,-avx512vnni", "{vex}\tvpdpbusd"),
        ("x86_64-linux-gnu", "icelake-server", "+avxvnni,+avx512vnni", "vpdpbusd\t%zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", "+neon,+dotprod", "sdot"),
        ("arm64-apple-darwin", "apple-m1", "", "sdot"),
        ("aarch64-linux-gnu", "cortex-a72", "+neon", "mla"),
    ],
)
def test_tile_uses_dot_product_instruction_of_each_cpu(triple, cpu, features, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    data, integers, index = ir.IntType(8).as_pointer(), ir.IntType(32).as_pointer(), ir.IntType(64)
    parameters = [data, index, index, data, index, index, index, integers, index, integers]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    tiles.emit_tile(4, builder, *function.args, target=(triple, cpu, features))
    builder.ret_void()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(function.module)))
