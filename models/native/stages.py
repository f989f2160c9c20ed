"""Cuts a graph into passes where a node needs all of its input: image-wide statistics, and padding that wraps around.

A tensor is computed in the first pass that needs it. If a later pass needs it too, it waits in a scratch file.
"""

from dataclasses import dataclass

from tiler.models.graph import Node
from tiler.models.operations import Statistic
from tiler.models.specialise import SizedGraph


@dataclass(frozen=True)
class Stage:
    """The part of a graph that one pass runs."""

    given: frozenset[str]  # the image, constants, finished statistics, and what comes from scratch files
    recalled: frozenset[str]  # the tensors whose scratch files it reads
    written: tuple[str, ...]  # tensors to store or, in the last stage, heads
    statistics: tuple[str, ...]
    is_last: bool


def split_into_stages(graph: SizedGraph) -> list[Stage]:
    levels: dict[str, int] = {}  # how many passes must finish before a tensor can be had
    for name, node in graph.nodes.items():
        levels[name] = max((levels[operand] for operand in node.operands), default=0) + _ends_a_pass(node)
    heads = tuple(dict.fromkeys(output.node for output in graph.outputs))
    last = max(levels[name] for name in heads)
    made_in: dict[str, int] = {}
    givens, statistics = [], []
    for index in range(last + 1):
        waiting = [node for name, node in graph.nodes.items() if _ends_a_pass(node) and levels[name] == index + 1]
        statistics.append(tuple(node.name for node in waiting if isinstance(node.operation, Statistic)))
        givens.append(_claim(graph, [node.inputs[0] for node in waiting] or list(heads), index, made_in))
    recalls = [
        frozenset(filter(None, (_scratch_source(graph.nodes[name], made_in) for name in given))) for given in givens
    ]
    stored = [name for name in graph.nodes if any(name in recalled for recalled in recalls)]
    written = [tuple(name for name in stored if made_in.get(name, levels[name]) == index) for index in range(last)]
    return list(map(Stage, givens, recalls, [*written, heads], statistics, [False] * last + [True]))


def _ends_a_pass(node: Node) -> bool:
    return bool(node.inputs) and not node.operation.runs_a_kernel


def _scratch_source(given: Node, made_in: dict[str, int]) -> str | None:
    if given.name in made_in:
        return given.name
    return given.inputs[0] if given.inputs and given.size else None


def _claim(graph: SizedGraph, targets: list[str], index: int, made_in: dict[str, int]) -> frozenset[str]:
    """Gives the stage every map that its targets need and no earlier stage has. Returns what it starts from."""
    needed, given = set(targets), set()
    for name, node in reversed(graph.nodes.items()):
        if name not in needed:
            continue
        if name in made_in or not node.operation.runs_a_kernel:
            given.add(name)
        else:
            needed.update(node.operands)
            if not graph.is_vector(name):  # vectors are cheaper to compute again than to store
                made_in[name] = index
    return frozenset(given)
