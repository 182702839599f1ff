"""Several drafts as the one text that the second encoder reads."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from segre_dist.data.tokenizer import SpecialTokens, Tokens
from segre_dist.decode.mbr import agreement


def joined(drafts: Sequence[Tokens], special: SpecialTokens, positions: int) -> Tokens:
    """The most agreed comes first, since a summarizer favours a text's start. The least agreed may not fit."""
    first, *rest = (drafts[index] for index in np.argsort(-agreement(drafts, special), kind="stable"))
    if not rest:
        return first
    # Without end tokens between them, which would make the decoder stop sooner.
    parts = [first[first != special.eos], *(special.words(text) for text in rest)]
    fitting = sum(length < positions for length in accumulate(map(len, parts)))
    return np.concatenate([*parts[: max(fitting, 1)], [special.eos]], dtype=np.int32)
