"""Finds out what is installed, and whether the kernels, training and search work on this device."""
