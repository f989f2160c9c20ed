"""The colours of labels."""

import colorsys

import numpy as np

from tiler.io.protocols import LabelClass, OutputSpec

GOLDEN_TURN = 0.381966  # of the hue from one label to the next, which keeps any few labels far apart


def class_colour(label: LabelClass) -> tuple[int, ...]:
    if label.colour is not None:
        return tuple(map(int, label.colour[:3]))
    shade = colorsys.hsv_to_rgb((0.6 + label.value * GOLDEN_TURN) % 1, 0.65, 0.9 - 0.2 * (label.value // 8 % 3))
    return tuple(round(255 * part) for part in shade)


def colour_table(spec: OutputSpec) -> dict[int, tuple[int, ...]] | None:
    """RGBA by label. Without one, viewers show small labels as black."""
    if not spec.is_labels or spec.channels > 1 or np.dtype(spec.dtype) not in (np.uint8, np.uint16):
        return None
    unnamed = [LabelClass(value, "") for value in range(256)] if spec.dtype == np.uint8 else []
    table = {int(label.value): (*class_colour(label), 255) for label in spec.classes or unnamed}
    if table and spec.nodata is not None:
        table[int(spec.nodata)] = (0, 0, 0, 0)
    return table or None
