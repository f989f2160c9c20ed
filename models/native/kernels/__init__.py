"""Kernel sources. Only the compiling child process imports them, because they import numba.

A kernel's name is "module:parameters", and `module.build(*parameters)` makes it.
"""
