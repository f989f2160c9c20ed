"""The sizes past which input is refused before anything is allocated for it. docs/reliability.md lists them."""

SIDE = 1 << 28  # rows, or columns
PIXELS = 1 << 50  # over all planes
BANDS = 1 << 16
PLANES = 1 << 20
BLOCK_BYTES = 1 << 36  # of one decoded block, chunk or strip
CHUNKS_PER_SHARD = 1 << 24

NODES = 100_000  # with functions written out
CHANNELS = 1 << 20
CONSTANT_VALUES = 1 << 28  # of one tensor that a graph computes from constants
REACH = 1 << 14  # pixels: a kernel, padding, stride or the like, in a graph or as an option
UPSCALING = 1 << 10
TRANSPOSED_STRIDE = 1 << 7  # each phase of it is laid out on its own
PROBE_VALUES = 1 << 30  # of the made-up window that shows what a model takes and gives

CLASSES = 1 << 20
OF_OPTIONS = {
    **dict.fromkeys(("halo", "stride", "alignment", "window", "patch", "step"), REACH),
    "core": 1 << 31,
    "threads": 1 << 12,
    "batch": 1 << 24,
}
