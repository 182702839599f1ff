"""The log-probabilities of given texts. What a document's texts have in common at their start is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import Tokens
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.steppers import Memory
from segre_dist.model.layers import Attend, SelfAttend, within
from segre_kernels.backend import upload


@dataclass(frozen=True)
class _PrefixAttend:
    """Self-attention where each of N distinct prefixes has a row, and the whole texts have M tokens."""

    whole: Attend
    prefix_M: Tensor
    token_N: Tensor  # one of those that end the prefix

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        return self.whole(layer, q_NHE[self.prefix_M], [x[self.prefix_M] for x in kv], dropout)[self.token_N]

    def with_bias(self, bias_HR: Tensor) -> Attend:
        return replace(self, whole=cast(SelfAttend, self.whole).with_bias(bias_HR))


def forced_logprobs(
    inference: InferenceModel, memory: Memory, documents: Sequence[int], texts: Sequence[Sequence[Tokens]]
) -> list[list[list[float]]]:
    """For each document, text and token."""
    inputs: list[tuple[int, int, int]] = []  # for each prefix: its last token, its position, and its place in M
    prefixes: list[int] = []
    counts = []
    for own in texts:
        known: dict[tuple[int, int], int] = {}
        for text in own:
            prefix = -1
            for position, token in enumerate([inference.pretrained.special.start, *text[:-1].tolist()]):
                if (prefix := known.setdefault((prefix, token), len(inputs))) == len(inputs):
                    inputs.append((token, position, len(prefixes)))
                prefixes.append(prefix)
        counts.append(len(known))
    targets = [text for own in texts for text in own]
    tokens_N, positions_N, token_N = upload(np.array(inputs), inference.device).T
    prefix_M, targets_M = upload(np.array([prefixes, np.concatenate(targets)]), inference.device)
    memory.select(documents, counts)
    attend = _PrefixAttend(within([len(text) for text in targets], causal=True), prefix_M, token_N)
    logp_NV = inference.next_logits(tokens_N, positions_N, attend, memory).log_softmax(1, dtype=torch.float32)
    found = iter(logp_NV[prefix_M, targets_M].tolist())
    return [[list(islice(found, len(text))) for text in own] for own in texts]
