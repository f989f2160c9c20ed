"""HTML for a notebook. Colours follow its theme."""

from collections.abc import Sequence
from html import escape

from tiler.geometry import AXES, Box, Span
from tiler.journal import Done
from tiler.tiling import Tiling

_SIDE = 260  # of the grid, in screen pixels
_CLOSEST_LINES = 3
_MOST_SHADED = 2000


def table(lines: Sequence[tuple[str, str]], beside: str = "") -> str:
    cell = 'style="text-align:left;vertical-align:top;padding:2px 12px 2px 0"'
    rows = "".join(f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(text)}</td></tr>" for name, text in lines)
    layout = "display:flex;flex-wrap:wrap;gap:24px;align-items:flex-start"
    return f'<div style="{layout}"><table style="max-width:640px">{rows}</table>{beside}</div>'


def tile_grid(tiling: Tiling, window: Box, done: Done) -> str:
    """Cores in thin lines and regions in thick ones, with one window and the finished regions shaded."""
    scale, corner = _SIDE / max(tiling.size), Box(*(scope.cover for scope in tiling.scopes))
    boxes = enumerate(tiling.boxes()) if done and tiling.region_count <= _MOST_SHADED else ()
    shapes = [_shaded(box, scale, "#3a9d5d") for number, box in boxes if number in done]
    shapes.append(_shaded(window.relative_to(corner), scale, "#2a7fd4"))
    height, width = (f"{max(side * scale, 1):.1f}" for side in tiling.size)
    for axis in AXES:
        line = f"M{{:.1f}} 0v{height}" if axis else f"M0 {{:.1f}}h{width}"
        if tiling.core[axis] * scale >= _CLOSEST_LINES:
            cores = [span.shifted(-corner[axis].start) for span in tiling.core_spans(axis)]
            shapes.append(_lines(line, cores, scale, 0.5))
        if tiling.region[axis] * scale >= _CLOSEST_LINES:
            shapes.append(_lines(line, tiling.region_spans(axis), scale, 1.5))
    shapes.append(f'<rect width="{width}" height="{height}" fill="none" stroke="currentColor" stroke-width="3"/>')
    caption = "Cores, regions in bold, and one window in blue." + " Finished regions are green." * bool(done)
    caption += " Some are too small to draw." * (min(tiling.core) * scale < _CLOSEST_LINES)
    picture = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">{"".join(shapes)}</svg>'
    return f'<figure style="margin:0;max-width:{_SIDE}px">{picture}<figcaption>{caption}</figcaption></figure>'


def _shaded(box: Box, scale: float, colour: str) -> str:
    top, left, height, width = (f"{value * scale:.1f}" for value in (box.rows.start, box.columns.start, *box.shape))
    return f'<rect x="{left}" y="{top}" width="{width}" height="{height}" fill="{colour}" opacity="0.35"/>'


def _lines(line: str, spans: Sequence[Span], scale: float, thickness: float) -> str:
    moves = "".join(line.format(span.start * scale) for span in spans)
    return f'<path d="{moves}" stroke="currentColor" stroke-width="{thickness}" opacity="0.6"/>'
