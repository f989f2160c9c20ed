import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import tiler
from bench.networks import reference_network
from tiler.errors import ModelError, OptionError, SeamError

IMAGE = np.random.default_rng(0).integers(1, 10_000, (70, 131, 40)).astype(np.uint16)
PIXELS = IMAGE.reshape(-1, 40)
WEIGHTS = np.random.default_rng(1).normal(size=(40, 7)).astype(np.float32)


def given(image, preprocess, **options):
    """What reaches a model."""
    return tiler.run(lambda x: x, image, halo=0, preprocess=preprocess, **options)


def ndvi(x):
    return (x[..., 3] - x[..., 2]) / (x[..., 3] + x[..., 2])


def in_place(x):
    x /= 7
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / 10000,
        np.log1p,
        ndvi,
        lambda x: np.dstack([x[:, :, :2], ndvi(x)]),
        lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
        lambda x: x > 5000,
        in_place,
    ],
)
def test_a_function_gives_what_it_gives_on_the_whole_image_as_floats(function):
    expected = np.atleast_3d(function(IMAGE.astype(np.float32)))
    assert_array_equal(given(IMAGE, function, core=(17, 50), threads=2), expected, strict=True)


def test_it_comes_after_bands_fill_mean_and_std():
    image = IMAGE.copy()
    image[3, 4, 5] = 0
    expected = np.square((np.where(image == 0, 9, image)[..., [5, 1]].astype(np.float32) - 4) / 2)
    assert_array_equal(given(image, np.square, bands=[5, 1], nodata=0, fill=9, mean=4, std=2), expected)


@pytest.mark.parametrize(
    "transformer", [PCA(5), StandardScaler(copy=False), make_pipeline(MinMaxScaler(), PCA(3, whiten=True))]
)
def test_a_transformer_or_its_method(transformer):
    expected = transformer.fit(PIXELS).transform(PIXELS).reshape(70, 131, -1)
    for preprocess in (transformer, transformer.transform):
        assert_allclose(given(IMAGE, preprocess), expected, rtol=0, atol=1e-12 * np.abs(expected).max())


def test_a_transformer_that_takes_only_positive_values():
    transformer = PowerTransformer("box-cox").fit(PIXELS[:200, :2])
    assert_array_equal(given(IMAGE, transformer, bands=[0, 1]).reshape(-1, 2), transformer.transform(PIXELS[:, :2]))


@pytest.mark.filterwarnings("error")
def test_a_transformer_fitted_on_a_table():
    table = pd.DataFrame(PIXELS[:, :3], columns=["red", "green", "blue"])
    transformer = make_column_transformer((MinMaxScaler(), ["blue", "red"])).set_output(transform="pandas").fit(table)
    assert_array_equal(given(IMAGE[..., :3], transformer).reshape(-1, 2), transformer.transform(table))


@pytest.mark.parametrize("preprocess", [PCA(30).fit(PIXELS), lambda x: x @ WEIGHTS, lambda x: x @ WEIGHTS[:, 0]])
def test_bytes_do_not_depend_on_the_cut(preprocess):
    expected = tiler.eager(lambda x: x, IMAGE, preprocess=preprocess)
    for core, threads in [((7, 13), 2), ((1, 131), 1), (None, 2)]:
        assert_array_equal(given(IMAGE, preprocess, core=core, threads=threads), expected)


def test_the_native_executor_keeps_its_geometry(tmp_path):
    pca, model = PCA(32, whiten=True).fit(PIXELS), tiler.load(reference_network(tmp_path))
    plan = tiler.plan(model, IMAGE, preprocess=pca, core=32)
    assert model.executor == "native" and plan.geometry == model.geometry
    assert "70x131x40" in str(plan) and "PCA, which gives 32 bands" in str(plan)
    report = plan.run()
    assert_array_equal(report.output, tiler.eager(model, IMAGE, preprocess=pca))
    assert_allclose(report.output, tiler.eager(model, pca.transform(PIXELS).reshape(70, 131, 32)), atol=1e-6)
    assert report.stats.max_read_shape == plan.stats.max_read_shape == (39, 39, 40)


def test_a_large_offset_costs_no_digits(tmp_path):
    image = np.float32(1e6) + (IMAGE / 1000).astype(np.float32)
    pca = PCA(4, svd_solver="full").fit(image.reshape(-1, 40).astype(np.float64))
    assert_allclose(given(image, pca), (image - pca.mean_) @ pca.components_.T, atol=1e-8)

    small, model = IMAGE[..., :32] / 1024, tiler.load(reference_network(tmp_path))
    for options in ({"mean": 1e9}, {"preprocess": lambda x: x - 1e9}):
        assert_array_equal(tiler.run(model, small + 1e9, **options), tiler.run(model, small))


def test_nan_stays_in_its_pixel_unless_the_transformer_fills_it():
    image = IMAGE.astype(np.float32)
    image[5, 6, 7], image[9, 9, 0] = np.nan, np.inf
    assert np.argwhere(np.isnan(given(image, PCA(2).fit(PIXELS))).all(axis=2)).tolist() == [[5, 6], [9, 9]]
    assert given(image, SimpleImputer(strategy="constant", fill_value=3).fit(PIXELS * 1.0))[5, 6, 7] == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max(),
        lambda x: x - x.mean(axis=(0, 1)),
        lambda x: x / 255 if x.max() > 1 else x,
        lambda x: np.clip(x, *np.percentile(x, [2, 98])),
        lambda x: np.nan_to_num(x, nan=np.nanmean(x)),
        lambda x: ndimage.gaussian_filter(x, (1, 1, 0)),
        lambda x: ndimage.uniform_filter1d(x, 3, axis=0),
        lambda x: x[::-1],
        lambda x: x / len(x),
        lambda x: x + np.random.default_rng().normal(size=x.shape),
    ],
)
def test_a_function_that_is_not_per_pixel_is_refused_before_any_work(function):
    with pytest.raises(SeamError, match="not per-pixel"):
        tiler.plan(lambda x: x, IMAGE, halo=0, preprocess=function)


def test_a_dependence_that_only_the_data_shows_is_refused():
    image = np.ones((40, 40, 1), np.float32)
    image[30, 30] = 1e12
    with pytest.raises(SeamError, match="not per-pixel"):
        given(image, lambda x: x / 2 if x.max() > 1e10 else x, core=8)


@pytest.mark.parametrize(
    ("preprocess", "error", "message"),
    [
        (3, OptionError, "Pass a function"),
        (PCA, OptionError, "Pass a function"),
        (lambda x: x[::2], OptionError, "Keep the rows and columns"),
        (lambda x: x * 1j, OptionError, "real numbers"),
        (PCA(2), ModelError, "PCA is not fitted"),
        (PCA(2).fit(PIXELS[:, :5]), ModelError, "fitted on 5 features, but is given 40 bands"),
        (lambda x: x[..., 40], IndexError, "calling preprocess="),
    ],
)
def test_refusals(preprocess, error, message):
    with pytest.raises(error, match=message):
        given(IMAGE, preprocess)


def test_blas_has_one_thread_within_a_run_and_its_own_after():
    seen = set()

    def spy(x):
        seen.update(pool["num_threads"] for pool in threadpool_info())
        return x

    with threadpool_limits(2):
        before, plan = threadpool_info(), tiler.plan(lambda x: x, IMAGE, halo=0, preprocess=spy, core=64, threads=2)
        seen.clear()
        plan.run()
        assert seen == {1} and threadpool_info() == before


def test_its_buffers_are_flat_and_in_the_plan():
    # So wide that the few MiB by which a measured call's resident size varies decide nothing.
    wide, out = np.broadcast_to(IMAGE[:1, :1], (20, 100_000, 40)), np.empty((20, 100_000, 1))
    options = {"halo": 0, "core": (20, 100_000), "threads": 1, "preprocess": PCA(1).fit(PIXELS)}
    plan = tiler.plan(lambda x: x, wide, out, **options)
    tracemalloc.start()
    plan.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= plan.projected_bytes < wide.nbytes


def test_the_report_shows_the_range_that_reached_the_model():
    image = IMAGE.astype(np.float32)
    image[0, 0, 0] = np.nan
    report = tiler.plan(lambda x: x, image, halo=0, core=32, mean=1, preprocess=lambda x: x / 2).run()
    assert report.input_range == (0, 4999) and "from 0 to 4999" in str(report)
    assert tiler.plan(lambda x: x, np.full((4, 4, 1), np.nan), halo=0).run().input_range is None


def test_the_range_of_a_large_image_is_sampled_all_over():
    ramp = np.broadcast_to(np.arange(4000, dtype=np.float32)[:, None, None], (4000, 1000, 2))
    low, high = tiler.plan(lambda x: x[..., 0], ramp, halo=0, threads=1).run().input_range
    assert low == 0 and 3900 < high < 4000
