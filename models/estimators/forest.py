"""Trees and forests on a compiled kernel, which adds the same leaves in the same order as scikit-learn does."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier

from tiler.models.estimators import calling
from tiler.models.native import abi
from tiler.models.native.library import KernelFunction, load_kernels
from tiler.models.native.target import host_target

_KINDS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)
_KERNEL = "forest"
_BLOCK_BYTES = 192 << 10  # of the pixels that go down one tree together, and their sums: within the second-level cache
_MAX_BLOCK = 2048


class Forest:
    @staticmethod
    def takes(estimator: Any) -> bool:
        """A subclass may predict in its own way."""
        return type(estimator) in _KINDS and (estimator.n_outputs_ == 1 or not is_classifier(estimator))

    def __init__(self, estimator: Any, forest: Any) -> None:
        """`estimator` is the forest, or a pipeline that ends in it."""
        self._front = (
            None if estimator is forest or len(estimator) == 1 else calling.method_of(estimator[:-1], "transform")
        )
        self._own = calling.method_of(forest, "predict_proba" if is_classifier(forest) else "predict")
        trees = [one.tree_ for one in getattr(forest, "estimators_", [forest])]
        self._width, target = trees[0].value[0].size, host_target()
        self._pitch = -(-self._width // target.lanes) * target.lanes
        self._nodes, self._roots, self._leaves = _packed(trees, self._width, slack=self._pitch)
        self.nbytes = 2 * (self._nodes.array.nbytes + self._leaves.nbytes)  # the parts are copied together
        self._kernel = KernelFunction(load_kernels([_KERNEL], target)[_KERNEL])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """The mean of the leaves that each pixel reaches."""
        given = self._front(pixels) if self._front else pixels
        features = np.ascontiguousarray(given, np.float32)
        count, bands = features.shape
        block = min(max(_BLOCK_BYTES // (4 * bands + 8 * self._pitch), 16), _MAX_BLOCK)
        sums, walks, kept = np.zeros((count, self._pitch)), np.empty((3, block), np.int32), list[Any]()
        tables = self._nodes, self._nodes, self._roots, len(self._roots), self._leaves, self._width
        job = abi.address_of([abi.Forest(features, bands, *tables, sums, self._pitch, *walks)], kept)
        for first in range(0, count, block):
            self._kernel(job, first, min(first + block, count))
        means = sums[:, : self._width] / len(self._roots)
        # Where NaN goes was learnt at each split, and is left to scikit-learn.
        if given.dtype.kind == "f" and (rows := calling.unusable(features, allows_nan=False)) is not None:
            means[rows] = self._own(given[rows]).reshape(-1, self._width)
        return means


def _packed(trees: list[Any], width: int, slack: int) -> tuple[abi.Table, np.ndarray, np.ndarray]:
    """The tables of an abi.Forest. Leaves that hold one class share the rows of an identity matrix."""
    splits, leaves, roots, rows = [], [np.eye(width)], [0], width
    for one in trees:
        is_leaf, values = one.children_left < 0, one.value.reshape(-1, width)
        split, leaf = np.flatnonzero(~is_leaf) if one.node_count > 1 else np.array([0]), np.flatnonzero(is_leaf)
        values, codes = values[leaf], np.empty(one.node_count, np.int32)
        largest = values.argmax(axis=1)
        is_mixed = (values != leaves[0][largest]).any(axis=1)
        codes[split] = roots[-1] + np.arange(len(split))
        codes[leaf] = ~np.where(is_mixed, rows + np.cumsum(is_mixed) - 1, largest)

        # A float32 is at most the float64 threshold exactly when it is at most that threshold rounded down.
        exact = one.threshold[split]
        threshold = exact.astype(np.float32)
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
        children = (codes[side[split]] for side in (one.children_left, one.children_right))
        splits.append(np.stack([*children, one.feature[split].clip(0), threshold.view(np.int32)], 1, dtype=np.int32))
        leaves.append(values[is_mixed])
        roots.append(roots[-1] + len(split))
        rows += len(leaves[-1])
    ends = np.arange(-rows, 0, dtype=np.int32)[:, None] * np.array([1, 1, 0, 0], np.int32)
    nodes = abi.Table(np.concatenate([ends, *splits]), -rows)
    return nodes, np.array(roots[:-1], np.int32), np.concatenate([*leaves, np.zeros(slack)], axis=None)
