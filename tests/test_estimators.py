import pickle
import subprocess
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import rasterio
from joblib import effective_n_jobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, ensemble, linear_model, tree
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

import tiler
from tests.patch_networks import patches_of
from tiler.errors import ModelError, OptionError, SeamError

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(size=(45, 67, 5))
PIXELS = IMAGE.reshape(-1, 5)
X = RANDOM.normal(size=(300, 5))
TARGET = X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.normal(size=300) / 2
Y = np.digitize(TARGET, [-0.5, 0.8])
NAMES = np.array(["water", "bare soil", "crop"])


def forest(**parameters):
    return ensemble.RandomForestClassifier(7, random_state=0, **parameters)


def pixelwise(estimator, image=IMAGE, **options):
    """The results as pixels x channels."""
    result = tiler.run(estimator, image, **{"core": (16, 30), "threads": 2} | options)
    listed = {
        name: one.reshape(-1, *one.shape[2:]) for name, one in (result if type(result) is dict else {0: result}).items()
    }
    return listed.get(0, listed)


@pytest.mark.parametrize(
    "classifier",
    [
        forest(),
        forest(min_samples_leaf=5, class_weight="balanced"),
        ensemble.ExtraTreesClassifier(6, random_state=0),
        tree.DecisionTreeClassifier(random_state=0),
        tree.DecisionTreeClassifier(min_samples_split=1000),
        make_pipeline(StandardScaler(), forest()),
        Pipeline([("nothing", "passthrough"), ("forest", forest())]),
        GridSearchCV(forest(), {"max_depth": [2, 4]}, cv=2),
        make_pipeline(StandardScaler(copy=False), GaussianNB()),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        KNeighborsClassifier(4, n_jobs=-1),
    ],
)
def test_a_classifier_gives_its_own_labels_and_probabilities(classifier):
    classifier.fit(X.copy(), np.array([7, -3, 200])[Y])
    results = pixelwise(classifier, output=("labels", "probabilities"))
    assert_array_equal(results["labels"], classifier.predict(PIXELS.copy()))
    assert_array_equal(results["probabilities"], classifier.predict_proba(PIXELS.copy()), strict=True)
    assert_array_equal(pixelwise(classifier, core=None), results["probabilities"])
    assert_array_equal(pixelwise(classifier, core=None, output="labels"), results["labels"], strict=True)


@pytest.mark.parametrize(
    "classifier",
    [
        TunedThresholdClassifierCV(GaussianNB(), cv=2),
        FixedThresholdClassifier(forest(), threshold=0.2),
    ],
)
def test_labels_are_those_of_predict_where_it_is_not_the_most_probable(classifier):
    classifier.fit(X, Y == 2)
    labels, probabilities = classifier.predict(PIXELS), classifier.predict_proba(PIXELS)
    assert (labels != probabilities.argmax(axis=1)).any()
    results = pixelwise(classifier, output=("confidence", "labels", "probabilities"))
    assert_array_equal(results["labels"], labels)
    assert_array_equal(results["confidence"], np.where(labels, probabilities[:, 1], probabilities[:, 0]))


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [([1, 2, 16], "uint8"), ([0, 9, 255], "uint16"), ([-1, 0, 2**40], "int64"), ([1.0, 4.0, 5.0], "uint8")],
)
def test_whole_numbers_are_stored_as_they_are(classes, dtype):
    classifier = GaussianNB().fit(X, np.array(classes)[Y])
    assert_array_equal(pixelwise(classifier, output="labels"), classifier.predict(PIXELS).astype(dtype), strict=True)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("classifier", [forest(), GaussianNB()])
def test_names_are_stored_by_position_and_reach_the_geotiff(classifier, tmp_path):
    classifier.fit(X, NAMES.astype(object)[Y])
    out = {"labels": tmp_path / "labels.tif", "probabilities": tmp_path / "probabilities.tif"}
    tiler.run(classifier, IMAGE, out, output=tuple(out), dtype="uint8", classes={"water": "#0044ff"})
    with rasterio.open(out["labels"]) as labels, rasterio.open(out["probabilities"]) as probabilities:
        names = np.array([labels.tags(1)[f"CLASS_{value}"] for value in range(3)])
        assert_array_equal(names[labels.read(1).ravel()], classifier.predict(PIXELS))
        assert labels.colormap(1)[2] == (0, 68, 255, 255)
        assert probabilities.descriptions == ("bare soil", "crop", "water")


def test_classes_name_the_estimators_own():
    numbered = GaussianNB().fit(X, np.array([7, 3, 20])[Y])
    for classes in (["a", "b", "c"], {20: "c", 3: "a", 7: "b"}):
        labels = (
            tiler.plan(numbered, IMAGE, output="labels", classes=classes)._work.outputs.planned[0].product.spec.classes
        )
        assert [label[:2] for label in labels] == [(3, "a"), (7, "b"), (20, "c")]
    named = GaussianNB().fit(X, NAMES[Y])
    codes = pixelwise(named, output="labels", classes={10: "water", 11: "bare soil", 12: "crop"})
    assert_array_equal(NAMES[codes - 10], named.predict(PIXELS))


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        linear_model.RidgeClassifier(),
        cluster.KMeans(4, random_state=0),
        make_pipeline(StandardScaler(), cluster.Birch()),
        ensemble.IsolationForest(n_estimators=5, random_state=0),
    ],
)
def test_without_probabilities_the_result_is_labels(estimator):
    estimator.fit(X, Y + 1)
    assert tiler.plan(estimator, IMAGE).heads[0].returns == "labels"
    for output in ("logits", "labels"):
        assert_array_equal(pixelwise(estimator, output=output), estimator.predict(PIXELS))
    with pytest.raises(OptionError, match="needs predict_proba"):
        pixelwise(estimator, output="confidence")


def test_a_mixture_has_both():
    mixture = GaussianMixture(3, random_state=0).fit(X)
    results = pixelwise(mixture, output=("labels", "probabilities"))
    assert_array_equal(results["labels"], mixture.predict(PIXELS))
    assert_allclose(results["probabilities"], mixture.predict_proba(PIXELS), atol=1e-13)


@pytest.mark.parametrize("target", [TARGET, np.c_[TARGET, -X[:, 3]], RANDOM.normal(size=(300, 19))])
def test_a_forest_of_regressors_is_exact(target):
    regressor = ensemble.RandomForestRegressor(5, random_state=0).fit(X, target)
    assert_array_equal(pixelwise(regressor), regressor.predict(PIXELS), strict=True)


def test_other_regressors_transformers_and_several_targets_give_values():
    regressor, pca = linear_model.LinearRegression().fit(X, TARGET), PCA(2).fit(X)
    assert_allclose(pixelwise(regressor), regressor.predict(PIXELS), atol=1e-13, strict=True)
    assert_array_equal(pixelwise(regressor, output="labels", threshold=0.5), regressor.predict(PIXELS) > 0.5)
    assert_allclose(pixelwise(pca), pca.transform(PIXELS), atol=1e-13, strict=True)
    twofold = forest().fit(X, np.c_[Y, Y == 1])
    assert_array_equal(pixelwise(twofold), twofold.predict(PIXELS))


def test_a_forest_splits_where_scikit_learn_does():
    """Thresholds are float64 halfway between neighbouring float32 values, and may round either way."""
    values = (np.float32(4096).view(np.int32) + np.arange(60, dtype=np.int32)).view(np.float32)
    classifier = tree.DecisionTreeClassifier().fit(np.r_[values, -values][:, None], np.arange(120) % 20)
    near = np.linspace(4095.999, 4096.04, 500)
    image = np.stack([near, -near])[..., None]
    assert_array_equal(pixelwise(classifier, image, output="labels"), classifier.predict(image.reshape(-1, 1)))


def test_a_warm_forest_imports_no_compiler(tmp_path):
    (tmp_path / "forest.pickle").write_bytes(pickle.dumps(forest().fit(X, Y)))
    pixelwise(forest().fit(X, Y))
    script = (
        "import pickle, sys, numpy, tiler; tiler.run(pickle.load(open(sys.argv[1], 'rb')), numpy.ones((4, 4, 5)));"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "forest.pickle"], check=True)


def test_a_table_with_named_and_encoded_columns_gives_no_warnings():
    def table(pixels):
        return pd.DataFrame(pixels, columns=list("abcde"))

    image, x = IMAGE.copy(), X.copy()
    image[..., 4], x[:, 4] = 10 + (image[..., 4] > 0), 10 + (x[:, 4] > 0)
    front = make_column_transformer((StandardScaler(), ["b", "a"]), (OneHotEncoder(), ["e"]))
    bagging = ensemble.BaggingClassifier(n_estimators=3, n_jobs=1)
    for classifier in (forest(), bagging, make_pipeline(front, forest()), make_pipeline(front, GaussianNB())):
        classifier.fit(table(x), Y)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            filters = list(warnings.filters)
            results = pixelwise(classifier, image, output=("labels", "probabilities"), core=8, threads=4)
            assert not caught and warnings.filters == filters
        assert_array_equal(results["labels"], classifier.predict(table(image.reshape(-1, 5))))


@pytest.mark.parametrize(
    ("classifier", "takes_nan"),
    [(GaussianNB(), False), (make_pipeline(SimpleImputer(), GaussianNB()), True), (forest(), True)],
)
def test_undeclared_nan_is_nodata_unless_the_estimator_takes_it(classifier, takes_nan):
    pixels = PIXELS.copy()
    pixels[0], pixels[1, 2], pixels[2:500, 0] = np.nan, np.inf, np.nan
    first = 2 if takes_nan else 500
    results = pixelwise(classifier.fit(X, Y), pixels.reshape(IMAGE.shape), output=("labels", "confidence"))
    assert (results["labels"][:first] == 255).all() and np.isnan(results["confidence"][:first]).all()
    assert_array_equal(results["labels"][first:], classifier.predict(pixels[first:]))


class Spy(ClassifierMixin, BaseEstimator):
    def fit(self):
        self.classes_, self.seen_, self.limits_, self.threads_ = np.array([0, 1]), [], set(), set()
        self.meeting_ = None
        return self

    def predict(self, pixels):
        self.seen_.append(len(pixels))
        if self.meeting_ and threading.get_ident() not in self.threads_:
            self.threads_.add(threading.get_ident())
            self.meeting_.wait(10)
            self.limits_ |= {effective_n_jobs(2), *(pool["num_threads"] for pool in threadpool_info())}
        return (pixels[:, 0] > 0).astype(int)


def test_pixels_that_are_masked_or_missing_are_not_computed():
    image, mask, spy = IMAGE.copy(), RANDOM.random(IMAGE.shape[:2]) < 0.3, Spy().fit()
    image[::2, ::3] = -9999
    kept = mask & (image[..., 0] != -9999)
    plan = tiler.plan(spy, image, mask=mask, nodata=-9999, region=np.s_[3:40, 5:60])
    spy.seen_.clear()
    assert_array_equal(plan.run().output, np.where(kept, image[..., 0] > 0, 255)[3:40, 5:60])
    assert sum(spy.seen_) == kept[3:40, 5:60].sum()


def test_every_thread_works_and_none_starts_more():
    spy = Spy().fit()
    with threadpool_limits(2):
        before, plan = threadpool_info(), tiler.plan(spy, np.ones((100, 100, 1)), threads=3)
        spy.meeting_ = threading.Barrier(3)
        plan.run()
        assert len(spy.threads_) == 3 and spy.limits_ == {1} and threadpool_info() == before


def test_the_estimator_is_left_as_it_was():
    classifier = make_pipeline(StandardScaler(), forest(n_jobs=-1)).fit(X, Y)
    before = pickle.dumps(classifier)
    pixelwise(classifier)
    assert pickle.dumps(classifier) == before


@pytest.mark.parametrize("classifier", [forest(), make_pipeline(StandardScaler(), linear_model.LogisticRegression())])
def test_memory_is_within_the_plan(classifier):
    classifier.fit(np.tile(X, 20), Y)
    image, out = np.broadcast_to(np.ones(100, np.int16), (100, 3000, 100)), np.empty((100, 3000), np.uint8)
    plan = tiler.plan(classifier, image, out, output="labels", threads=1)
    tracemalloc.start()
    report = plan.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= plan.projected_bytes < 64 << 20
    assert (report.stats.tiles, report.stats.max_read_shape) == (plan.stats.tiles, plan.stats.max_read_shape)


def test_a_pipeline_that_scales_by_its_input_is_refused():
    classifier = make_pipeline(FunctionTransformer(lambda x: x / x.max()), GaussianNB()).fit(X, Y)
    with pytest.raises(SeamError, match="among other pixels"):
        pixelwise(classifier)


def test_a_dict_gives_the_features_in_its_own_order():
    classifier = forest().fit(X, Y)
    source = {"optical": IMAGE[..., :4] * 2, "height": IMAGE[..., 4:]}
    result = tiler.run(classifier, source, std={"optical": 2})
    assert_array_equal(result.reshape(-1, 3), classifier.predict_proba(PIXELS))
    with pytest.raises(OptionError, match="takes no constants="):
        tiler.run(classifier, source, constants={"year": 2024})


def test_a_dict_is_matched_to_the_columns_that_it_names():
    names = list("edcab")
    classifier = GaussianNB().fit(pd.DataFrame(X, columns=names), Y)
    source = {name: IMAGE[..., names.index(name)] for name in "bacde"}
    expected = classifier.predict(pd.DataFrame(PIXELS, columns=names))
    assert_array_equal(tiler.run(classifier, source, output="labels").ravel(), expected)


@pytest.mark.parametrize(("patch", "step"), [(3, 1), ((2, 5), (1, 2)), (4, 4), (2, 11), (1, 3)])
def test_the_features_of_a_patch_are_its_rows_columns_and_bands(patch, step):
    patches = patches_of(IMAGE, patch, step)
    features = patches.reshape(-1, patches[0, 0].size)
    classifier = forest().fit(features, features[:, 0] > features[:, -1])
    expected = classifier.predict_proba(features).reshape(*patches.shape[:2], 2)
    loaded = tiler.load(classifier, patch=patch, step=step)
    assert_array_equal(tiler.eager(loaded, IMAGE), expected)
    for core in (None, tuple(3 * np.broadcast_to(step, 2))):
        plan = tiler.plan(loaded, IMAGE, core=core, threads=2)
        report = plan.run()
        assert_array_equal(report.output, expected)
        assert report.stats.read_pixels == plan.stats.read_pixels


def test_preprocess_eager_and_verify():
    pca = PCA(3).fit(X)
    classifier = forest().fit(pca.transform(X), Y)
    expected = classifier.predict(pca.transform(PIXELS))
    assert_array_equal(tiler.eager(classifier, IMAGE, preprocess=pca, output="labels").ravel(), expected)
    assert {one.largest_error for one in tiler.verify(classifier, IMAGE, preprocess=pca).comparisons} == {0}


@pytest.mark.parametrize(
    ("estimator", "options", "error", "message"),
    [
        (forest(), {}, ModelError, "RandomForestClassifier is not fitted"),
        (make_pipeline(PCA(), SVC()), {}, ModelError, "Pipeline is not fitted"),
        (forest().fit(X[:, :4], Y), {}, ModelError, "fitted on 4 features, but is given 5 bands"),
        (cluster.DBSCAN().fit(X), {}, ModelError, "no predict or transform"),
        (KNeighborsClassifier().fit(X, np.c_[NAMES[Y], NAMES[Y]]), {}, ModelError, "not numbers"),
        (GaussianNB().fit(X, Y), {"device": "cuda"}, OptionError, "no device="),
        (GaussianNB().fit(X, Y), {"patch": 3}, ModelError, "5 features, but is given 45: a patch of 9 pixels"),
        (GaussianNB().fit(X, Y), {"returns": "logits"}, OptionError, "returns probabilities"),
        (GaussianNB().fit(X, Y), {"blend": "gaussian", "window": 16}, OptionError, "pixel by pixel"),
        (GaussianNB().fit(X, Y), {"output": "labels", "threshold": 0.3}, OptionError, "FixedThresholdClassifier"),
        (GaussianNB().fit(X, Y), {"classes": ["a", "b"]}, OptionError, r"classes, \[0, 1, 2\]"),
        (linear_model.Ridge().fit(X, Y), {"output": "labels"}, OptionError, "returns values"),
    ],
)
def test_refusals(estimator, options, error, message):
    with pytest.raises(error, match=message):
        tiler.plan(estimator, IMAGE, **options)
