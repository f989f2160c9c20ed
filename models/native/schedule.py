"""The order in which rows pass through the layers, and so how many rows each tensor must keep.

A step runs as late as its readers allow. Steps that are due together, as before a U-Net's bottleneck, run in the
order in which the input makes them possible. Both times only grow along a dependency, so one sort gives the order.
"""

from typing import NamedTuple

import numpy as np


class Need(NamedTuple):
    """For each step of a task, the rows that it reads of another's tensor. Neither bound ever falls."""

    producer: int
    starts: np.ndarray
    stops: np.ndarray


class Task(NamedTuple):
    """A layer, a read or a write, cut into steps of a few rows."""

    edges: np.ndarray  # step i covers the rows edges[i]:edges[i + 1]
    height: int  # of its tensor
    needs: list[Need]
    is_write: bool


class Schedule(NamedTuple):
    positions: list[np.ndarray]  # for each task, the place of each step in the order
    depths: list[int]  # for each task, the most rows of its tensor that are alive at once


def schedule(tasks: list[Task]) -> Schedule:
    """Each task is listed after those that it needs."""
    due, possible = _due(tasks), _possible(tasks)
    order = np.lexsort((np.concatenate(possible), np.concatenate(due)))  # stable: ties stay as listed
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    positions = np.split(places, np.cumsum([len(times) for times in due[:-1]]))
    return Schedule(positions, _depths(tasks, positions))


def _step_of(task: Task, rows: np.ndarray) -> np.ndarray:
    return np.searchsorted(task.edges, rows, side="right") - 1


def _due(tasks: list[Task]) -> list[np.ndarray]:
    """How far down the output is when each step is first needed."""
    due = [np.full(len(task.edges) - 1, np.inf) for task in tasks]
    for task, times in zip(reversed(tasks), reversed(due), strict=True):
        for need in task.needs:
            producer = tasks[need.producer]
            starts = producer.edges[:-1]
            if task.is_write:  # a write gathers many rows, which must not make them all due at once
                wanted = np.where(starts < need.stops[-1], np.maximum(starts, need.starts[0]) / producer.height, np.inf)
                times[:] = (need.stops - 1) / producer.height
            else:
                wanted = np.append(times, np.inf)[np.searchsorted(need.stops, starts, side="right")]
            np.minimum(due[need.producer], wanted, out=due[need.producer])
    return due


def _possible(tasks: list[Task]) -> list[np.ndarray]:
    """How far down the input must be read for each step."""
    possible: list[np.ndarray] = []
    for task in tasks:
        times = np.zeros(len(task.edges) - 1) if task.needs else task.edges[:-1] / task.height
        for need in task.needs:
            producer, last_rows = tasks[need.producer], need.stops - 1
            ready = (
                possible[need.producer][_step_of(producer, last_rows)]
                if producer.needs
                else last_rows / producer.height
            )
            times = np.maximum(times, ready)
        possible.append(times)
    return possible


def _depths(tasks: list[Task], positions: list[np.ndarray]) -> list[int]:
    oldest = [task.edges[:-1] for task in tasks]  # at each step, the first row that is still to be read
    for task, places in zip(tasks, positions, strict=True):
        for need in task.needs:
            next_reads = np.searchsorted(places, positions[need.producer])
            starts = np.append(need.starts, np.iinfo(np.int64).max)[next_reads]
            oldest[need.producer] = np.minimum(oldest[need.producer], starts)
    return [int((task.edges[1:] - rows).max()) for task, rows in zip(tasks, oldest, strict=True)]
