"""Translation edit rate (Snover et al., 2006), as a label for each token of the output.

Blocks move by tercom's greedy rule, and ties fall as they do there. Edit distances are exact, without its beam.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

_LONGEST_BLOCK = 10
_FARTHEST_SHIFT = 50


class Labels(NamedTuple):
    edits: int  # shifts, substitutions, insertions and deletions
    correct: list[bool]  # for each token of the output, in its own order


class _Alignment(NamedTuple):
    distance: int
    partner: list[int | None]  # for each output token, the equal reference token that it is aligned with
    after_deletion: set[int]  # the output tokens that follow a missing reference token
    consumed: list[int]  # for each prefix of the reference, how many output tokens are aligned with it or lie before


def label(output: Sequence[int], reference: Sequence[int]) -> Labels:
    """A token is correct if it matches after the shifts, unless a reference token is missing just before it."""
    tokens, origins, shifts = list(output), list(range(len(output))), 0
    while True:
        alignment = _align(tokens, reference)
        # The largest gain wins, then the longest block, then the earliest start and target.
        distance, _, shift = min(
            (
                (Levenshtein.distance(_shifted(tokens, *shift), reference), shift[0] - shift[1], shift)
                for shift in set(_shifts(tokens, reference, alignment))
            ),
            default=(alignment.distance, 0, (0, 0, 0)),
        )
        if distance >= alignment.distance:
            break
        tokens, origins, shifts = _shifted(tokens, *shift), _shifted(origins, *shift), shifts + 1
    correct = [False] * len(tokens)
    for place, origin in enumerate(origins):
        correct[origin] = alignment.partner[place] is not None and place not in alignment.after_deletion
    return Labels(shifts + alignment.distance, correct)


def _align(tokens: Sequence[int], reference: Sequence[int]) -> _Alignment:
    unequal = np.not_equal.outer(tokens, reference)
    # The table holds each distance minus its column, so that a run of deletions is a running minimum.
    table = np.zeros((len(tokens) + 1, len(reference) + 1), np.int64)
    for row, (above, here) in enumerate(pairwise(table)):
        here[0] = row + 1
        np.minimum(above[:-1] + unequal[row] - 1, above[1:] + 1, out=here[1:])
        np.minimum.accumulate(here, out=here)
    row, column = unequal.shape
    found = _Alignment(int(table[row, column]) + column, [None] * row, set(), [0] * (column + 1))
    while column:
        if row and table[row, column] == table[row - 1, column - 1] + unequal[row - 1, column - 1] - 1:
            found.consumed[column] = row
            row, column = row - 1, column - 1
            found.partner[row] = None if unequal[row, column] else column
        elif row and table[row, column] == table[row - 1, column] + 1:
            row -= 1
        else:
            found.consumed[column] = row
            found.after_deletion.add(row)
            column -= 1
    return found


def _shifts(tokens: Sequence[int], reference: Sequence[int], alignment: _Alignment) -> Iterator[tuple[int, int, int]]:
    """(start, end, target) for each block that the reference has elsewhere, and that is not right on either side."""
    places: dict[int, list[int]] = {}
    for place, token in enumerate(reference):
        places.setdefault(token, []).append(place)
    matched = set(alignment.partner)
    for start, token in enumerate(tokens):
        for place in places.get(token, ()):
            if abs(place - start) > _FARTHEST_SHIFT:
                continue
            wrong = wanted = False
            for offset in range(min(_LONGEST_BLOCK, len(tokens) - start, len(reference) - place)):
                end = start + offset + 1
                if tokens[end - 1] != reference[place + offset]:
                    break
                wrong |= alignment.partner[end - 1] is None
                wanted |= place + offset not in matched
                if wrong and wanted and not start < alignment.consumed[place + 1] <= end:
                    yield from ((start, end, target) for target in alignment.consumed[place : place + offset + 2])


def _shifted(items: list[int], start: int, end: int, target: int) -> list[int]:
    """With the block moved to just before `target`. A target inside the block counts on from the block's end."""
    rest = items[:start] + items[end:]
    at = target - (end - start) if target > end else target
    return rest[:at] + items[start:end] + rest[at:]
