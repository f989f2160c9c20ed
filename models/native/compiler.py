"""The child process that turns kernels into object files: `python -m ...compiler FOLDER NAME...`.

It compiles for the target that TILER_TARGET names, which need not be this machine's.
"""

import gc
import importlib
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tiler.models.native.kernels.toolkit import TARGET
from tiler.models.native.library import ENTRY_POINT

_OUR_PREFIX = "_ZN5tiler"  # of mangled names


def target_machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    _, system = llvm.get_process_triple().split("-", 1)
    target = llvm.Target.from_triple(f"{TARGET.architecture}-{system}")
    return target.create_target_machine(cpu=TARGET.cpu, opt=3, reloc="pic", codemodel="small")


def compile_kernel(name: str, machine: Any) -> bytes:
    module_name, *parameters = name.split(":")
    source = importlib.import_module(f"tiler.models.native.kernels.{module_name}")
    kernel = source.build(*(int(parameter) if parameter.isdigit() else parameter for parameter in parameters))
    module = llvm.parse_assembly(kernel.inspect_llvm())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for function in module.functions:
        if function.name == kernel.native_name:
            function.name = ENTRY_POINT
        elif not function.is_declaration:
            function.linkage = llvm.Linkage.internal
            is_ours = function.name.startswith(_OUR_PREFIX)  # the rest are numba's helpers, such as min
            if is_ours and not any(b"alwaysinline" in attribute for attribute in function.attributes):
                function.add_function_attribute("noinline")
    # Seeing the whole module also proves that nothing raises, which drops the wrapper's calls into Python.
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def main(folder: str, *names: str) -> None:
    gc.set_threshold(200_000)  # numba makes millions of objects, and most of them stay
    machine = target_machine()
    for index, name in enumerate(names):
        Path(folder, f"{index}.o").write_bytes(compile_kernel(name, machine))


if __name__ == "__main__":
    main(*sys.argv[1:])
