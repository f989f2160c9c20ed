"""The demo, run by `python -m tiler.demo`: land cover of the Indian Pines hyperspectral scene."""
