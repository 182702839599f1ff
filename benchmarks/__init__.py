"""segre-dist beside stock `transformers`, in one run and at equal precision. See docs/performance.md."""
