"""Stores dataclasses as JSON, followed by their arrays, which are memory-mapped when read. Nothing is pickled."""

import json
import mmap
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tiler.geometry import round_up

ALIGNMENT = 64
_LENGTH_BYTES = 8


def dump(root: Any) -> Iterator[Any]:
    """The pieces of the file. Records are listed once each, parts first, and referred to by number."""
    records: list[Any] = []
    numbers: dict[int, int] = {}
    arrays: list[Any] = []
    array_bytes = 0

    def encode(value: Any) -> Any:
        nonlocal array_bytes
        if isinstance(value, np.ndarray):
            offset, array_bytes = array_bytes, round_up(array_bytes + value.nbytes, ALIGNMENT)
            arrays.extend([np.ascontiguousarray(value).reshape(-1), bytes(-value.nbytes % ALIGNMENT)])
            return {"array": [value.shape, value.dtype.str, offset]}
        if is_dataclass(value) or hasattr(value, "_fields"):
            if id(value) not in numbers:
                parts = value if isinstance(value, tuple) else [getattr(value, part.name) for part in fields(value)]
                records.append([type(value).__name__, *map(encode, parts)])
                numbers[id(value)] = len(records) - 1
            return {"record": numbers[id(value)]}
        if isinstance(value, dict):
            return {"items": [[key, encode(item)] for key, item in value.items()]}
        if isinstance(value, Fraction):
            return {"fraction": value.as_integer_ratio()}
        if isinstance(value, tuple | list):
            return list(map(encode, value))
        return value.item() if isinstance(value, np.generic) else value

    encode(root)
    header = json.dumps(records).encode()
    header = header.ljust(round_up(_LENGTH_BYTES + len(header), ALIGNMENT) - _LENGTH_BYTES)
    yield from (len(header).to_bytes(_LENGTH_BYTES), header, *arrays)


def load(path: Path, classes: Mapping[str, Any]) -> Any:
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    arrays_start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    records: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decode, value))
            case {"record": number}:
                return records[number]
            case {"array": [shape, dtype, offset]}:
                return np.ndarray(shape, dtype, data, arrays_start + offset)
            case {"items": items}:
                return {key: decode(item) for key, item in items}
            case {"fraction": ratio}:
                return Fraction(*ratio)
        return value

    for name, *parts in json.loads(data[_LENGTH_BYTES:arrays_start]):
        kind = classes[name]
        names = kind._fields if issubclass(kind, tuple) else [part.name for part in fields(kind)]
        records.append(kind(**dict(zip(names, map(decode, parts), strict=True))))
    return records[-1]
