"""A hash of values that is the same in every process and release. Journals hold these, so the encoding is fixed."""

import hashlib
import numbers
import struct
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

UNKNOWN: Any = object()  # stands for what may differ from run to run without a trace
_PIECE_ITEMS = 1 << 18


class Digest(NamedTuple):
    text: str
    is_complete: bool  # nothing in it was unknown


def digest_of(value: Any) -> Digest:
    """Equal numbers hash alike, as do lists and tuples, and dicts in any order. Other kinds of object are unknown."""
    hashed = hashlib.sha256()
    is_complete = _add(hashed, value)
    return Digest(hashed.hexdigest()[:32], is_complete)


def _add(hashed: Any, value: Any) -> bool:
    if isinstance(value, Digest):
        hashed.update(f"#{value.text}".encode())
        return value.is_complete
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = value.item()
    if value is None:
        hashed.update(b"-")
    elif isinstance(value, str | bytes | bytearray):
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        hashed.update(b"%s%d:" % (b"t" if isinstance(value, str) else b"b", len(data)))
        hashed.update(data)
    elif isinstance(value, list | tuple | range):
        hashed.update(b"[%d:" % len(value))
        return all([_add(hashed, item) for item in value])  # noqa: C419 - every item is added
    elif isinstance(value, int) or (isinstance(value, float | Fraction) and value % 1 == 0):
        hashed.update(b"i%d;" % value)
    elif isinstance(value, numbers.Real):
        hashed.update(b"nan" if value != value else b"f" + struct.pack("<d", value))
    elif isinstance(value, Mapping):
        hashed.update(b"{")
        return _add(hashed, sorted(value.items(), key=lambda item: _rank(item[0])))
    elif isinstance(value, set | frozenset):
        hashed.update(b"<")
        return _add(hashed, sorted(value, key=_rank))
    elif isinstance(value, np.ndarray | np.generic):
        return _add_array(hashed, np.asarray(value))
    else:
        hashed.update(b"?")
        return False
    return True


def _rank(key: Any) -> str:
    return key if isinstance(key, str) else digest_of(key).text


def _add_array(hashed: Any, array: np.ndarray) -> bool:
    hashed.update(b"a")
    if array.dtype.names:  # by field, since the padding between them holds anything
        return _add(hashed, {name: array[name] for name in array.dtype.names})
    if array.dtype.kind in "OT":
        return _add(hashed, (array.shape, array.ravel().tolist()))
    dtype = array.dtype.newbyteorder("<")
    _add(hashed, (array.shape, dtype.str))
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for piece in np.nditer(array, flags, op_dtypes=[dtype], order="C", buffersize=_PIECE_ITEMS):
        hashed.update(np.asarray(piece).tobytes())
    return True
