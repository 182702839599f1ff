"""Prints tests/fixtures/bert_score.json. It needs transformers 4 and bert_score.

PYTHONPATH=tests python tests/oracles/bert_scores.py > tests/fixtures/bert_score.json
"""

import json
import tempfile
from pathlib import Path

from peers import bert_score

from tiny_encoders import PAIRS, save_encoder

with tempfile.TemporaryDirectory() as name:
    found = {kind: bert_score(PAIRS, str(save_encoder(Path(name) / kind, kind)), 2)[0] for kind in ("roberta", "bert")}
print(json.dumps(found | {"roberta-large": bert_score(PAIRS, "FacebookAI/roberta-large", 17)[0]}))
