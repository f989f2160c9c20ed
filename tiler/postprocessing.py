"""From a head's values to the products that are stored, a few rows at a time."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tiler import arguments
from tiler.classes import checked_classes, estimator_classes
from tiler.errors import OptionError
from tiler.geometry import Box
from tiler.io.protocols import LabelClass, OutputSpec
from tiler.models.executor import Head
from tiler.models.labels import SCORES, LabelRule
from tiler.options import Options
from tiler.part import part_of
from tiler.quantising import UNIT_RANGE, Quantiser, checked_range, quantiser

KINDS = ("logits", "probabilities", "labels", "confidence")
_FEW_CHANNELS = 32
Convert = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Product:
    """One array of the result."""

    head: Head
    kind: str  # one of KINDS
    part: Box  # of the head
    spec: OutputSpec
    convert: Convert
    quantise: Quantiser | None

    def stored(self, pixels: np.ndarray, kept: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """What the sink is given for these pixels of the head: values and, if it has a mask, which are valid."""
        values, spec = self.convert(pixels), self.spec
        if self.quantise:
            codes, has_nan = self.quantise(values)
            values, kept = codes, self._without_nan(values, kept) if has_nan else kept
        values = values.astype(spec.dtype, copy=False)
        if kept is None or kept.all():
            return values, None
        blank = spec.dtype.type(spec.nodata or 0)
        return np.where(kept[(..., *[None] * (values.ndim - 2))], values, blank), kept if spec.has_mask else None

    def working_bytes(self, has_gaps: bool) -> int:
        """What `stored` allocates for each pixel."""
        floats = math.prod(self.head.shape[2:]) * max(self.head.dtype.itemsize, 4)
        copies = (self.convert is not np.asarray) * (1 if self.spec.is_labels else 2) + bool(self.spec.value_range)
        is_cast = self.spec.dtype != self.head.dtype
        return copies * (floats + 12) + (is_cast + has_gaps) * self.spec.pixel_bytes  # 12 for an index and flags

    def blank(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The same for pixels that were skipped."""
        values = np.broadcast_to(np.array(self.spec.nodata or 0, self.spec.dtype), box.shape + self.spec.shape[2:])
        return values, np.broadcast_to(False, box.shape) if self.spec.has_mask else None

    def _without_nan(self, values: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
        if not self.spec.has_mask:
            raise OptionError(
                f"The model gave NaN, which {self.spec.dtype} cannot hold. If the input has NaN for missing data, "
                'pass nodata=float("nan"). Otherwise store floats.'
            )
        numbers = ~np.isnan(values.reshape(*values.shape[:2], -1)).any(axis=2)
        return numbers if kept is None else numbers & kept


class Postprocessing:
    def __init__(self, options: Options) -> None:
        output = options.get("output", "logits")
        self.gives_dict = isinstance(output, tuple | list) and bool(output)
        given: Any = output if self.gives_dict else [output]
        self.kinds = tuple(dict.fromkeys(arguments.choice("output", kind, KINDS) for kind in given))
        self._given_classes = options.get("classes")
        self._classes = checked_classes(self._given_classes)
        self._threshold = _checked_threshold(options.get("threshold"))
        self._dtype = _checked_dtype(options.get("dtype"))
        self._range = checked_range(options.get("value_range"))
        if self._threshold is not None and "labels" not in self.kinds:
            raise OptionError('threshold= decides labels. Pass output="labels" with it.')
        if self._range and not (self._dtype and self._dtype.kind == "u" and self.kinds != ("labels",)):
            raise OptionError(
                'value_range= maps values to codes. Pass dtype="uint8" or "uint16" with it, and no labels.'
            )

    @property
    def wants_plain_labels(self) -> bool:
        """Whether an executor may reduce scores to labels itself."""
        return self.kinds == ("labels",) and self._threshold is None and self._classes is None

    def products(self, heads: Sequence[Head], region: Box | None, has_gaps: bool, is_native: bool) -> list[Product]:
        """`has_gaps` says that some output pixels may be missing or masked."""
        products = []
        for head in heads:
            part = part_of(head, region)
            for kind in [head.serves] if head.serves else self.kinds:
                is_alone = len(heads) == 1 or head.serves
                name = head.name if not self.gives_dict else kind if is_alone else f"{head.name}.{kind}"
                whole = OutputSpec(part.shape + head.shape[2:], head.dtype, name=name)
                make = self._labels if kind == "labels" or head.is_reduced else self._values
                spec, convert = make(head, kind, whole, has_gaps)
                quantise = quantiser(spec.value_range, spec.dtype, is_native) if spec.value_range else None
                products.append(Product(head, kind, part, spec, convert, quantise))
        return products

    def _values(self, head: Head, kind: str, spec: OutputSpec, has_gaps: bool) -> tuple[OutputSpec, Convert]:
        convert: Convert = np.asarray
        if kind != "logits":
            _require_scores(head, kind)
            spec = replace(spec, dtype=np.promote_types(head.dtype, np.float32))
            convert = _probabilities if head.returns == "logits" else convert
        if kind == "confidence" and head.classes is None:  # an estimator gives that of its own label
            spec, convert = replace(spec, shape=spec.shape[:2]), _confidence_from(convert)
        if (classes := self._classes_of(head)) and spec.channels == len(classes):
            spec = replace(spec, channel_names=tuple(label.name for label in classes))
        if head.returns == "labels" and spec.dtype.kind != "f" and not self._range:
            return self._given_labels(spec, has_gaps, self._dtype), convert
        spec = replace(spec, dtype=self._dtype or spec.dtype)
        if spec.dtype.kind == "f":
            return replace(spec, nodata=math.nan), convert
        if self._dtype:
            is_share = kind != "logits" or head.returns == "probabilities"
            if not (self._range or is_share):
                raise OptionError(
                    f'dtype="{self._dtype}" needs the range of the values to store. Pass value_range=(low, high), '
                    'or output="probabilities".'
                )
            spec = replace(
                spec, value_range=(self._range if kind == "logits" or self.kinds == (kind,) else None) or UNIT_RANGE
            )
        return replace(spec, has_mask=has_gaps), convert

    def _given_labels(self, spec: OutputSpec, has_gaps: bool, dtype: np.dtype[Any] | None) -> OutputSpec:
        """The model's own. We do not know their range, so in a narrow dtype no code is free to be nodata."""
        if dtype and not np.can_cast(spec.dtype, dtype):
            raise OptionError(
                f'dtype="{dtype}" may not hold the model\'s {spec.dtype} labels. Omit it, or pass output="labels".'
            )
        spec = replace(spec, dtype=dtype or spec.dtype, is_labels=True, classes=self._classes)
        if spec.dtype.kind == "f" or spec.dtype.itemsize > 2:
            return replace(spec, nodata=math.nan if spec.dtype.kind == "f" else np.iinfo(spec.dtype).max)
        return replace(spec, has_mask=has_gaps)

    def _labels(self, head: Head, kind: str, spec: OutputSpec, has_gaps: bool) -> tuple[OutputSpec, Convert]:
        channels, classes = spec.channels, self._classes_of(head)
        spec = replace(spec, shape=spec.shape[:2], is_labels=True, classes=classes)
        if head.classes and classes:
            if self._threshold is not None:
                raise OptionError(
                    "An estimator's labels are those of its predict, so it takes no threshold=. Omit it, or wrap the "
                    "estimator in FixedThresholdClassifier."
                )
            spec, table = self._label_table(spec, [label.value for label in classes])
            return spec, partial(table.take, mode="clip")
        if head.is_reduced or (head.returns == "labels" and channels == 1):
            own = head.dtype if head.dtype.kind in "iu" else np.dtype(np.uint8 if head.dtype.kind == "b" else np.int32)
            dtype = self._label_dtype(own)
            return replace(spec, dtype=dtype, nodata=np.iinfo(dtype).max), _narrowing_to(dtype, head.is_reduced)
        if self._threshold is not None and channels > 1:
            raise OptionError(f"threshold= cuts one channel, but the model gives {channels}. Omit it.")
        if self._threshold is None:
            _require_scores(head, kind)
        rule = LabelRule.of(head)
        rule = rule if self._threshold is None else rule._replace(threshold=self._threshold)
        values = [label.value for label in self._classes] if self._classes else range(max(channels, 2))
        if len(values) != max(channels, 2):
            raise OptionError(
                f"classes= has {len(values)} entries, but the model tells {max(channels, 2)} classes apart."
            )
        spec, table = self._label_table(spec, values)
        if spec.dtype == rule.dtype and list(values) == list(range(len(values))):
            return spec, rule.apply
        return spec, lambda pixels: table.take(rule.apply(pixels), mode="clip")

    def _classes_of(self, head: Head) -> tuple[LabelClass, ...] | None:
        return estimator_classes(head.classes, self._given_classes) if head.classes else self._classes

    def _label_table(self, spec: OutputSpec, values: Sequence[int]) -> tuple[OutputSpec, np.ndarray]:
        """What is stored for each class, and then for nodata."""
        least = np.promote_types(np.min_scalar_type(min(values)), np.min_scalar_type(max(*values, 0) + 1))
        least = np.dtype(np.int64) if least.kind == "f" else least  # as NumPy promotes uint64 with a signed type
        dtype = self._label_dtype(least)
        if not np.can_cast(least, dtype):
            raise OptionError(
                f'dtype="{dtype}" cannot hold labels from {min(values)} to {max(values)} and nodata. Omit it.'
            )
        return replace(spec, dtype=dtype, nodata=np.iinfo(dtype).max), np.array([*values, np.iinfo(dtype).max], dtype)

    def _label_dtype(self, default: np.dtype[Any]) -> np.dtype[Any]:
        return self._dtype if self._dtype and self._dtype.kind == "u" else default


def _require_scores(head: Head, kind: str) -> None:
    if head.returns not in SCORES:
        raise OptionError(
            f'output="{kind}" needs class scores, but the model returns {head.returns}. Omit it, or pass returns=.'
        )


def _narrowing_to(dtype: np.dtype[Any], has_nodata: bool) -> Convert:
    """For labels that the model gives itself. With `has_nodata`, their own dtype's maximum stands for NaN."""
    limits = np.iinfo(dtype)

    def convert(pixels: np.ndarray) -> np.ndarray:
        labels = pixels.reshape(pixels.shape[:2])
        missing = labels == np.iinfo(labels.dtype).max if has_nodata else np.isnan(labels)
        present = labels[~missing] if missing.any() else labels
        if present.size and not limits.min <= present.min().item() <= present.max().item() < limits.max:
            raise OptionError(
                f"The model gave labels from {present.min()} to {present.max()}, which {dtype} cannot hold beside "
                f'the nodata value {limits.max}. Pass a wider dtype=, or keep them as they are with output="logits".'
            )
        narrowed = np.full(labels.shape, limits.max, dtype)
        np.copyto(narrowed, labels, "unsafe", where=~missing)
        return narrowed

    return convert


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    """A new float array. NumPy reduces a short last axis slowly, so few channels are stored plane by plane."""
    planes = pixels.reshape(*pixels.shape[:2], -1).transpose(2, 0, 1)
    return planes.astype(np.promote_types(pixels.dtype, np.float32), "C" if len(planes) <= _FEW_CHANNELS else "K")


def _probabilities(logits: np.ndarray) -> np.ndarray:
    """Softmax or, for one channel, sigmoid."""
    planes = _channels_first(logits)
    with np.errstate(over="ignore", invalid="ignore"):
        if len(planes) == 1:
            planes = 1 / (1 + np.exp(-planes))
        else:
            planes -= planes.max(axis=0)
            np.exp(planes, out=planes)
            planes /= planes.sum(axis=0)
    return planes.transpose(1, 2, 0).reshape(logits.shape)


def _confidence_from(probabilities: Convert) -> Convert:
    def confidence(pixels: np.ndarray) -> np.ndarray:
        planes = _channels_first(probabilities(pixels))
        return planes.max(axis=0) if len(planes) > 1 else np.maximum(planes[0], 1 - planes[0])

    return confidence


def _checked_threshold(threshold: Any) -> float | None:
    if threshold is not None and not (isinstance(threshold, numbers.Real) and math.isfinite(threshold)):
        raise OptionError(f"threshold={threshold!r} cannot be used. Pass a number, in the model's own values.")
    return None if threshold is None else float(threshold)


def _checked_dtype(dtype: Any) -> np.dtype[Any] | None:
    name = getattr(dtype, "__name__", None) or (None if dtype is None else str(dtype))
    return arguments.choice("dtype", name, (None, "uint8", "uint16", "float16", "float32", "float64")) and np.dtype(
        name
    )
