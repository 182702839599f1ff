"""Tensors in, tensors out: the operations that decide how fast training and search run.

Shapes in names: B documents or beam groups, K beams, C candidates, T texts or time steps, N and M packed tokens,
S cache slots, L positions in a text, H heads, E head width, D model width, V vocabulary.
"""
