"""Puts every kernel buffer between guards. A stray load kills the process, so this is for child processes.

Buffers hold NaN when a core starts, so a stale load spoils the result. Each lies against an unreadable page at one
end and has canaries at the other, by turns. The row of zeros is read-only.
"""

import ctypes
import itertools
import mmap

import numpy as np

from tiler.models.native.program import Program
from tiler.models.native.rings import Arena

CANARY = np.float32(-1.2345e30)
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    def __init__(self, floats, against_end):
        page = mmap.PAGESIZE // 4
        memory = np.frombuffer(mmap.mmap(-1, (floats // page + 4) * mmap.PAGESIZE), np.float32)
        self._usable = memory[page:-page]
        start = len(self._usable) - floats if against_end else 0
        self.buffer = self._usable[start : start + floats]
        self._canaries = self._usable[:start] if against_end else self._usable[floats:]
        self._canaries.fill(CANARY)
        for guard in (memory[:page], memory[-page:]):
            _protect(guard, _PROT_NONE)

    def read_only(self):
        _protect(self._usable, mmap.PROT_READ)
        return self.buffer

    @property
    def is_intact(self):
        return (self._canaries == CANARY).all()


def _protect(pages, access):
    assert _mprotect(pages.ctypes.data, pages.nbytes, access) == 0


def install(ends=(True, False)):
    turns, initialise, run = itertools.cycle(ends), Program.__init__, Program.run

    def lend(arena, sizes, zero_floats):
        against_end = next(turns)
        arena.lent = [Guarded(size, against_end) for size in sizes]
        return [one.buffer for one in arena.lent], Guarded(zero_floats, against_end).read_only()

    def guarded_initialise(program, *arguments):
        initialise(program, *arguments)
        program.guarded = next(one for one in arguments if isinstance(one, Arena)).lent

    def guarded_run(program, *arguments):
        for one in program.guarded:
            one.buffer.fill(np.nan)
        run(program, *arguments)
        assert all(one.is_intact for one in program.guarded), "a kernel stored outside its buffer"

    Arena.lend, Arena.holds = lend, lambda *_: True
    Program.__init__, Program.run = guarded_initialise, guarded_run
