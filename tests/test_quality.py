import numpy as np
import pytest

import tiler
from tests.children import output_of, start
from tests.graphs import concat, conv, image, model, noise, unet
from tests.operation_cases import compile_models
from tests.oracle import assert_same_bytes, core_near
from tiler.quantising import quantiser

X = image(35)
NETWORKS = {
    "3x3": conv(conv(X, 16).Relu(), 16),
    "5x5 and 7x7": conv(conv(X, 16, 5), 16, 7),
    "stride 2": conv(X, 16, 3, 2),
    "dilated, unevenly": conv(conv(X, 16, dilation=(2, 5)), 16, dilation=3),
    "unpadded, and padded on one side": conv(conv(X, 16, pads=0), 16, pads=[2, 0, 0, 1]),
    "joined, with a residual": conv(concat(X, conv(X, 16)), 16) + conv(X, 16, 1),
    "grouped": conv(image(32), 32, group=2),
    "U-Net": unet(X),
}


def check_high_quality(name):
    """Far inside its bound of 1e-3, since a stale row or column would be too."""
    proto = model(NETWORKS[name])
    high, bands = tiler.load(proto, quality="high"), proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    for size in ((37, 45), (6, 7)):
        pixels = noise(*size, bands)
        lossless = tiler.run(proto, pixels)
        for core in (None, core_near(high, 1, 1), core_near(high, 5, 7), core_near(high, 18, 11)):
            error = np.abs(tiler.run(high, pixels, core=core) - lossless).max() / np.abs(lossless).max()
            assert error < 5e-5, (name, size, core)
    assert any(":4:" in layer.kernel for layer in high.lowered.layers.values() if "winograd" in layer.kernel)


def test_high_quality_is_close_to_lossless_between_guards():
    compile_models(map(model, NETWORKS.values()), ("lossless", "high"))
    code = "from tests.test_quality import *; from tests import guards; guards.install()"
    output_of(start(f"{code}; list(map(check_high_quality, NETWORKS))"))


def test_missing_data_does_not_spread_at_high_quality():
    pixels = noise(40, 40, 35)
    pixels[20, 20] = np.nan
    result = tiler.run(model(NETWORKS["3x3"]), pixels, quality="high", nodata=np.nan)
    assert np.argwhere(np.isnan(result).any(axis=2)).tolist() == [[20, 20]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("value_range", [(0.0, 1.0), (-3.3, 7.1)])
@pytest.mark.parametrize("has_kernels", [False, True])
def test_codes_are_exact_at_every_rounding_edge(dtype, value_range, has_kernels):
    (low, high), largest = value_range, np.iinfo(dtype).max
    edges = ((np.arange(largest) + 0.5) / largest * (high - low) + low).astype(np.float32)
    values = np.stack([(edges.view(np.int32) + steps).view(np.float32) for steps in range(-2, 3)])
    values = np.hstack([values, np.float32([[-np.inf, np.inf, -0.0, 1e30]] * 5)])[:, 1:, None]
    expected = np.rint(np.clip((values - np.float32(low)) / np.float32(high - low), 0, 1) * np.float32(largest))
    quantise = quantiser(value_range, np.dtype(dtype), has_kernels)
    codes, has_nan = quantise(values)
    assert_same_bytes(codes, expected.astype(dtype))
    assert not has_nan
    for place in (0, -1):
        spoilt = values.copy()
        spoilt[2, place] = np.nan
        assert quantise(spoilt)[1]
