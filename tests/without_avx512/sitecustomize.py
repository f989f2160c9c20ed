"""On Python's path, this has the AVX-512 targets' kernels compiled to AVX2, each vector as two."""

from tiler.models.native.target import TARGETS

for name in ("zen5", "avx512"):
    TARGETS[name] = TARGETS[name]._replace(cpu=TARGETS["avx2"].cpu, needs=TARGETS["avx2"].needs)
