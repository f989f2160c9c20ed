"""Models, and the executors that run them."""
