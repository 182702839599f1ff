"""Prints tests/fixtures/group_beam_search.json. It needs transformers 4.x (4.55.4 was used), since 5 has no groups.

PYTHONPATH=tests python tests/oracles/group_beam_search.py > tests/fixtures/group_beam_search.json
"""

import json

import torch

from tiny import random_sources, stock_bart

CASES = [
    dict(
        num_beams=16, num_beam_groups=16, diversity_penalty=1.0, early_stopping=True, length_penalty=2.0, min_length=5
    ),
    dict(num_beams=6, num_beam_groups=3, diversity_penalty=0.5, early_stopping=False, length_penalty=1.0, min_length=0),
    dict(num_beams=8, num_beam_groups=2, diversity_penalty=2.0, early_stopping=True, length_penalty=0.6, min_length=3),
    dict(num_beams=4, num_beam_groups=4, diversity_penalty=0.3, early_stopping=False, length_penalty=2.0, min_length=0),
    dict(
        num_beams=6, num_beam_groups=2, diversity_penalty=1.0, early_stopping="never", length_penalty=1.0, min_length=4
    ),
]

model, lines = stock_bart(), []
for case in CASES:
    documents = []
    for source in random_sources(4):
        found = model.generate(
            torch.tensor(source).long()[None],
            num_return_sequences=case["num_beams"],
            return_dict_in_generate=True,
            output_scores=True,
            **case,
        )
        tokens = [row[1 : row.index(2, 1) + 1] for row in found.sequences.tolist()]
        documents.append(dict(tokens=tokens, scores=[round(score, 6) for score in found.sequences_scores.tolist()]))
    lines.append(json.dumps(dict(settings=case, documents=documents), separators=(",", ":")))
print("[\n" + ",\n".join(lines) + "\n]")
