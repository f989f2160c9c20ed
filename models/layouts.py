"""Between our rows x columns x channels and the axes that a model takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from tiler.errors import ModelError

LAYOUTS = ("HWC", "NHWC", "CHW", "NCHW", "NHW", "HW")
TIME_LAYOUTS = tuple(
    layout[:at] + "T" + layout[at:]
    for layout in LAYOUTS
    for at in range("N" in layout, len(layout) + 1)
    if at != layout.index("W")
)
# "1" is the one channel of a network that slides along the bands. Each is likeliest first.
SPECTRUM_LAYOUTS = ("NC", "N1C", "NC1")
SERIES_LAYOUTS = ("NCT", "NTC", "NT")  # of one pixel
PATCH_LAYOUTS = ("NCHW", "N1CHW", "NHWC", "NHWC1", "N1HWC")
ONLY_HEAD = "output"


def to_layout(windows: np.ndarray, layout: str) -> np.ndarray:
    """From batch x rows x columns x bands."""
    if "C" not in layout and windows.shape[3] > 1:
        raise ModelError(f"A model laid out as {layout} takes one band, not {windows.shape[3]}. Choose it with bands=.")
    kept = windows[tuple(slice(None) if letter in layout else 0 for letter in "NHWC")]
    letters = [letter for letter in "NHWC" if letter in layout]
    ordered = kept.transpose([letters.index(letter) for letter in layout.replace("1", "")])
    return np.expand_dims(ordered, layout.index("1")) if "1" in layout else ordered


def layout_shape(shape: tuple[Any, ...], layout: str) -> tuple[Any, ...]:
    """From batch x rows x columns x bands."""
    return tuple((*shape, 1)["NHWC1".index(letter)] for letter in layout)


def fits(lengths: Sequence[int | None] | None, layout: str, shape: tuple[int | None, ...]) -> bool:
    """Whether an input's declared lengths allow rows x columns x bands in that layout. None allows anything."""
    wanted = layout_shape((None, *shape), layout)
    pairs = zip(lengths or (), wanted, strict=False)
    return len(lengths or wanted) == len(wanted) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def from_layout(result: Any, layout: str, permute: Callable[[Any, list[int]], Any] = np.transpose) -> Any:
    """To batch x rows x columns, and x channels if the result has such an axis. It may be a framework's tensor."""
    with_channels = {"HW": "HWC", "NHW": "NCHW"}.get(layout, layout)
    for letters in (with_channels, layout.replace("C", "")):
        if result.ndim == len(letters):
            ordered = permute(result, sorted(range(result.ndim), key=lambda axis: "NHWC1".index(letters[axis])))
            ordered = ordered if "N" in letters else ordered[None]
            return ordered.reshape(*ordered.shape[:3], -1) if ordered.ndim > 4 else ordered
    raise ModelError(
        f"The model returned an array of shape {tuple(result.shape)}, which is not a map laid out as {layout}. "
        "Return one value or vector for each pixel, pass the right layout=, or choose other outputs with head=."
    )


def from_vectors(result: Any, layout: str, count: int) -> Any:
    """A value or vector for each of `count` patches, as a map of one pixel. `squeeze()` drops a batch of one."""
    shape = tuple(result.shape)
    result = result if "N" in layout and (count > 1 or shape[:1] == (1,)) else result[None]
    if result.shape[:1] != (count,) or sum(length > 1 for length in result.shape[1:]) > 1:
        raise ModelError(
            f"The model returned an array of shape {shape}, and not one vector for each patch in a batch of {count}. "
            "If it gives a map, omit patch=."
        )
    return result.reshape(count, 1, 1, *[-1] * (result.ndim > 1))


def named_results(result: Any, prefix: str = "") -> dict[str, Any]:
    """The arrays in a result that may be a tuple, a mapping or a dataclass, by name or position."""
    if isinstance(result, Mapping):
        items = list(result.items())
    elif is_dataclass(result):
        items = [(part.name, getattr(result, part.name)) for part in fields(result)]
    elif isinstance(result, tuple | list):
        items = list(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    else:
        return {} if result is None else {prefix[:-1] or ONLY_HEAD: result}
    return {name: value for key, item in items for name, value in named_results(item, f"{prefix}{key}.").items()}
