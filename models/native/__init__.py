"""The native executor: streams rows through compiled kernels."""
