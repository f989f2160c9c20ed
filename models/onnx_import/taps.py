"""Where the kernel of a convolution or a pool lies along one axis, and how long that makes the output."""

from dataclasses import replace

from tiler.models.formula import Extent, apply
from tiler.models.onnx_import.builder import Call
from tiler.models.onnx_import.values import NotLocal
from tiler.models.operations import Taps


def _taps(call: Call, axis: int, count: int) -> Taps:
    is_given = call.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "NOTSET") == "NOTSET"
    axes = call.x.rank - 2
    before, after = call.get("pads", [0, 0] * axes)[axis::axes] if is_given else (0, 0)
    taps = Taps(count, call.get("strides", [1] * axes)[axis], call.get("dilations", [1] * axes)[axis], before, after)
    if min(taps.count, taps.stride, taps.dilation) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    return taps


def _with_total_padding(call: Call, taps: Taps, total: Extent) -> Taps:
    before = total // 2 if call.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return replace(taps, pad=before, pad_end=total - before)


def slid(call: Call, axis: int, count: int) -> tuple[Taps, Extent]:
    """With the output's length. `axis` counts from the first that slides."""
    taps, size = _taps(call, axis, count), call.x.shape[2 + axis]
    if call.get("auto_pad", "").startswith("SAME"):
        output = (size - 1) // taps.stride + 1
        last_step = apply("mod", size - 1, taps.stride) + 1 if taps.stride > 1 else 1
        return _with_total_padding(call, taps, apply("max", taps.extent - last_step, 0)), output
    room = size + (taps.pad + taps.pad_end - taps.extent)
    if call.get("ceil_mode"):  # but no window starts in the padding at the end
        room = apply("min", room + (taps.stride - 1), size + (taps.pad - 1))
    return taps, room // taps.stride + 1


def spread(call: Call, axis: int, count: int) -> tuple[Taps, Extent]:
    taps, size = _taps(call, axis, count), call.x.map_size[axis]
    excess = taps.extent - taps.stride + call.get("output_padding", [0, 0])[axis]
    is_same = call.get("auto_pad", "").startswith("SAME")
    if call.get("output_shape") and not call.builder.declared[axis]:
        raise NotLocal("its output_shape fits only one image size")
    if call.get("output_shape"):
        call.rely_on_declared_size(axis)
        total = call.probe(size) * taps.stride + excess - call.get("output_shape")[axis - 2]
        taps = _with_total_padding(call, taps, total) if total >= 0 else replace(taps, pad=0, pad_end=total)
    elif is_same:
        taps = _with_total_padding(call, taps, max(excess, 0))
    return taps, size * taps.stride + (excess - taps.pad - taps.pad_end)
