"""Cuts a graph into passes at its image-wide statistics.

A tensor is computed in the first pass that needs it. If a later pass needs it too, it waits in a scratch file.
"""

from dataclasses import dataclass

from tiler.models.operations import Constant, Statistic
from tiler.models.specialise import SizedGraph


@dataclass(frozen=True)
class Stage:
    """The part of a graph that one pass runs."""

    given: frozenset[str]  # the image, constants, finished statistics, and tensors that earlier stages stored
    written: tuple[str, ...]  # tensors to store or, in the last stage, heads
    statistics: tuple[str, ...]


def split_into_stages(graph: SizedGraph) -> list[Stage]:
    levels: dict[str, int] = {}  # how many passes must finish before a tensor can be computed
    for name, node in graph.nodes.items():
        levels[name] = max((levels[operand] for operand in node.operands), default=0) + _is_statistic(graph, name)
    heads = tuple(dict.fromkeys(output.node for output in graph.outputs))
    count = max(levels[name] for name in heads) + 1
    computed_in: dict[str, int] = {}
    givens, statistics = [], []
    for index in range(count):
        statistics.append(tuple(name for name in levels if _is_statistic(graph, name) and levels[name] == index + 1))
        targets = [graph.nodes[name].inputs[0] for name in statistics[-1]] or list(heads)
        givens.append(_claim(graph, targets, index, computed_in))
    stored = [name for name in graph.nodes if name in computed_in and any(name in given for given in givens)]
    written = [tuple(name for name in stored if computed_in[name] == index) for index in range(count - 1)]
    return list(map(Stage, givens, [*written, heads], statistics))


def _is_statistic(graph: SizedGraph, name: str) -> bool:
    return isinstance(graph.nodes[name].operation, Statistic)


def _claim(graph: SizedGraph, targets: list[str], index: int, computed_in: dict[str, int]) -> frozenset[str]:
    """Gives the stage every map that its targets need and no earlier stage has. Returns what it starts from."""
    needed, given = set(targets), set()
    for name, node in reversed(graph.nodes.items()):
        if name not in needed:
            continue
        if name in computed_in or node is graph.image or isinstance(node.operation, Constant | Statistic):
            given.add(name)
        else:
            needed.update(node.operands)
            if not graph.is_vector(name):  # vectors are cheaper to compute again than to store
                computed_in[name] = index
    return frozenset(given)
