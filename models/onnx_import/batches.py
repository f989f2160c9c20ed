"""Images along the batch axis, as a Siamese or temporal model stacks them to share its layers.

Such an axis is one digit of our channels. A layer is imported once for each image, and the results are joined. The next
layer takes the images again instead, so a join is computed only where the model mixes them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tiler.models.onnx_import import depth
from tiler.models.onnx_import.builder import Call, Rule
from tiler.models.onnx_import.values import Tensor, known

_NEED_ONE_IMAGE = {
    *("AveragePool", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool"),
    *("InstanceNormalization", "MaxPool", "Resize", "SpaceToDepth", "Upsample"),
}
# These take a batch too, but would not fuse with the layers around them.
_OF_EACH_VALUE = {
    *("Add", "BatchNormalization", "Clip", "Div", "Dropout", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish"),
    *("Identity", "LeakyRelu", "Mul", "PRelu", "Relu", "Sigmoid", "Sub", "Tanh"),
}
_SIZES = 3  # which input of Resize


def applied(rule: Rule, call: Call) -> Any:
    """The rule's result, image by image where that applies."""
    batches = [value for value in call.inputs if _is_batch(value)]
    if not batches or not _goes_image_by_image(call, batches):
        return rule(call)
    count, images = batches[0].shape[0], call.builder.images
    for x in (x for x in batches if x not in images):
        images[x] = [depth.arranged(call, x, x.channel_indices()[[at]]) for at in range(count)]
    results = []
    for at in range(count):
        inputs: list[Any] = [images[value][at] if _is_batch(value) else value for value in call.inputs]
        if call.operator == "Resize" and call.numbers(_SIZES)[:1] == [count] and not call.get("axes"):
            inputs[_SIZES] = known([1, *call.numbers(_SIZES)[1:]], np.int64)
        results.append(rule(replace(call, inputs=inputs)))
    batch = replace(depth.joined(call, results, 0), returns=results[0].returns)
    images[batch] = results
    return batch


def _is_batch(x: Any) -> bool:
    return isinstance(x, Tensor) and x.rank > 3 and bool(x.axes[0]) and not x.is_spatial(0)


def _goes_image_by_image(call: Call, batches: list[Tensor]) -> bool:
    if call.operator in _NEED_ONE_IMAGE:
        return batches == call.inputs[:1]
    rank, count = batches[0].rank, batches[0].shape[0]
    keeps_apart = call.get("axis") % rank if call.operator == "Concat" else call.operator in _OF_EACH_VALUE
    shapes = ((x.shape, count if _is_batch(x) else 1) for x in call.inputs if isinstance(x, Tensor | np.ndarray))
    return bool(
        keeps_apart
        and any(x in call.builder.images for x in batches)
        and all(len(shape) < rank or (len(shape), shape[0]) == (rank, first) for shape, first in shapes)
        and all(x.rank == rank for x in batches)
    )
