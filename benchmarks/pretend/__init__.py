"""A pretend GPU: torch's real CUDA code on host memory. It is no run on a GPU. See docs/gpu.md."""
