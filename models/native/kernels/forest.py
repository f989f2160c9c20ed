"""Adds up the leaves that pixels reach in each tree.

One pixel's way down is a chain of loads and unpredictable branches. So a block of pixels goes down together, a level
at a time and without a branch, and those that have reached a leaf drop out of the list.
"""

from tiler.models.native.abi import Forest
from tiler.models.native.kernels.simd import load, store
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, kernel, phase

LEVELS = 4  # between two weedings of the list, whose stores hold up later loads until their addresses are known


@phase
def descend(pointer: Pointer, pixels: Pointer, root: int, count: int) -> None:
    job = pointer[0]
    for pixel in range(count):
        job.walking[pixel], job.at[pixel] = pixel, root
    while count:
        for _ in range(LEVELS):
            for index in range(count):
                first = 4 * job.at[index]
                value = pixels[job.walking[index] * job.bands + job.nodes[first + 2]]
                job.at[index] = job.nodes[first + (value > job.thresholds[first + 3])]
        left = 0
        for index in range(count):
            pixel, node = job.walking[index], job.at[index]
            job.walking[left], job.at[left], job.reached[pixel] = pixel, node, node
            left += node >= 0
        count = left


@phase
def add_leaves(pointer: Pointer, sums: Pointer, count: int) -> None:
    job = pointer[0]
    for channel in range(0, job.width, LANES):
        for pixel in range(count):
            total = sums + (pixel * job.pitch + channel)
            store(total, load(total) + load(job.leaves + (~job.reached[pixel] * job.width + channel)))


def build() -> Kernel:
    @kernel(Forest)
    def run(pointer: Pointer, first: int, end: int) -> None:
        job = pointer[0]
        for tree in range(job.trees):
            descend(pointer, job.pixels + first * job.bands, job.roots[tree], end - first)
            add_leaves(pointer, job.sums + first * job.pitch, end - first)

    return run
