"""Compile kernels for Apple silicon and link them, on any machine: python -m tools.apple_silicon [KERNEL...]

The code is never run. This shows that LLVM emits it as Mach-O, and that pqdb's loader finds its entry.
"""

import sys
from typing import Any

import llvmlite.binding as llvm

from pqdb.kernels import cache, cpu
from pqdb.platform import code
from tools.faults.script import require

TRIPLE = "arm64-apple-darwin23.0.0"
_MACH_O_ARM64 = bytes.fromhex("cffaedfe0c000001")


def _machine() -> Any:
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine("apple-m1", "", opt=3, codemodel="jitdefault", jit=True)


def main() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    vars(cpu).update(target=lambda: cpu.Target("apple-m1", ""), simd=lambda: "neon", target_machine=_machine)
    from pqdb.kernels import compiler

    link = compiler._Library.linked

    def link_for_apple(*arguments: Any) -> Any:
        module = link(*arguments)
        module.triple, module.data_layout = TRIPLE, str(_machine().target_data)
        return module

    compiler._Library.linked = link_for_apple
    for name in sys.argv[1:] or cache.kernel_names():
        body = compiler.to_image(name).split(b"\n", 1)[1]
        require(body.startswith(_MACH_O_ARM64), f"{name} is not Mach-O for ARM64")
        address = code.load(_machine(), body, "kernel")
        print(f"{name}: {len(body):,} bytes, entry at {address:#x}", flush=True)


if __name__ == "__main__":
    main()
