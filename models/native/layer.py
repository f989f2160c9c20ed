"""A node with its kernel chosen and its constants packed, and what that kernel is called with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiler.geometry import Box, round_up
from tiler.models.epilogue import ACTIVATIONS, Epilogue
from tiler.models.graph import Node
from tiler.models.native.abi import FLOOR, Destination, View
from tiler.models.native.target import Target
from tiler.models.specialise import SizedGraph

STEP_FLOATS = 32 << 10


@dataclass(frozen=True)
class Site:
    """Where a layer runs in one program."""

    graph: SizedGraph
    node: Node
    box: Box  # what it computes
    rows_per_step: int
    view: Callable[[str], View]
    scratch: int  # an address

    def channels(self, name: str) -> int:
        return self.graph.nodes[name].channels


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: str
    constants: np.ndarray  # see Destination
    # Its steps end where those of its readers need them to, which keeps the rings shallow.
    row_origin: int = field(default=0, kw_only=True)
    activation: int = field(default=FLOOR, kw_only=True)  # see Destination

    @property
    def cost(self) -> float:
        """Roughly, multiplications per output pixel."""
        return 8.0 * self.constants.shape[1]

    @property
    def period(self) -> tuple[int, int]:
        """Its arithmetic repeats every so many rows and columns of output."""
        return 1, 1

    @property
    def overreach(self) -> int:
        """How many pixels its loads may stray from those that it needs, on either axis."""
        return 0

    @property
    def pixels_per_step(self) -> int:
        """The least that one call should compute, so that few of its register tiles are part empty."""
        return max(STEP_FLOATS // self.constants.shape[1], 128)

    @property
    def scratch_floats(self) -> int:
        return 0

    def calls(self, site: Site) -> list[Any]:
        """A record of abi.py for each call of the kernel in a step."""
        raise NotImplementedError

    def destination(self, site: Site, first_channel: int = 0, channels: int | None = None) -> Destination:
        node, epilogue, channels = site.node, site.node.epilogue, channels or site.node.channels
        pixels = site.view(node.name).moved(channels=first_channel)
        residual = site.view(epilogue.residual).moved(channels=first_channel) if epilogue.residual else pixels
        return Destination(
            pixels,
            *site.box.columns,
            channels,
            pixels.step - first_channel if first_channel + channels == node.channels else channels,
            self.constants[:, first_channel:],
            self.constants.shape[1],
            self.activation,
            epilogue.residual is not None,
            residual,
        )


def pack_constants(node: Node, target: Target) -> np.ndarray:
    """With a spare vector, so that a load from any channel stays inside."""
    packed = np.zeros((len(node.epilogue.constants), round_up(node.channels, target.lanes) + target.lanes), np.float32)
    for row, constant in zip(packed, _with_bounds(node.epilogue).constants, strict=True):
        row[: node.channels] = constant
    return packed


def activation_code(epilogue: Epilogue) -> int:
    """See Destination."""
    bounded = _with_bounds(epilogue)
    is_plain = np.all(bounded.high == np.inf) and np.all(bounded.scale == 1) and np.all(bounded.shift == 0)
    return FLOOR if bounded.activation == "clamp" and is_plain else ACTIVATIONS.index(bounded.activation)


def _with_bounds(epilogue: Epilogue) -> Epilogue:
    """No activation is a clamp without limits."""
    return (
        replace(epilogue, activation="clamp", low=-np.inf, high=np.inf) if epilogue.activation == "none" else epilogue
    )
