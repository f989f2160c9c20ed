"""The approximate mode: each window is run as an image of its own."""
