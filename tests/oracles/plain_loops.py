"""What the kernels compute, in the plainest way. It shares no code with the package."""

from collections import Counter

import torch
from rapidfuzz.distance import Levenshtein


def relative_error(found, wanted):
    return ((found.double() - wanted.double()).norm() / wanted.double().norm()).item()


def attention_by_mask(q, k, v, seen):
    scores = torch.einsum("nhe,mhe->hnm", q.double(), k.double()) / q.shape[2] ** 0.5
    return torch.einsum("hnm,mhe->nhe", scores.masked_fill(~seen, -torch.inf).softmax(2), v.double())


def distances_by_rapidfuzz(texts, others):
    named = [*texts, []]
    return [[Levenshtein.distance(text, named[at]) for text, at in zip(texts, row, strict=True)] for row in others]


def counts_by_counter(texts, references, drafts, order):
    counts = [Counter(tuple(text[at : at + order]) for at in range(len(text) - order + 1)) for text in [*texts, []]]
    return [
        [own.total(), len(own), (own & counts[r]).total(), len((set(own) - set(counts[d])) & set(counts[r]))]
        for own, r, d in zip(counts[:-1], references, drafts, strict=True)
    ]
