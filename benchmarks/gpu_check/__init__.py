"""`make gpu-check`: tests, engines and timings on random weights of the real shape. See docs/gpu.md."""
