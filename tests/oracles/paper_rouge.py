"""Scores raw text as BRIO does, and prints its rows with the F1 scores added.

    python tests/oracles/paper_rouge.py stanford-corenlp.jar RELEASE-1.5.5 pairs.jsonl > scored.jsonl

The steps are Stanford's PTBTokenizer, lower case, NLTK's trained Punkt, and the script (see perl_rouge.py). It needs
Java and NLTK's punkt_tab data.
"""

import json
import subprocess
import sys
from pathlib import Path

from nltk import sent_tokenize
from perl_rouge import perl_rouge

jar, release, pairs = map(Path, sys.argv[1:])
rows = [json.loads(line) for line in pairs.open()]
prepared = [{} for _ in rows]
for side in ("prediction", "reference"):
    lines = "".join(" ".join(row[side].split()) + "\n" for row in rows)
    tokenizer = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines"]
    tokenized = subprocess.check_output(tokenizer, input=lines, text=True).removesuffix("\n").split("\n")
    for row, line in zip(prepared, tokenized, strict=True):
        row[side] = "\n".join(sent_tokenize(line.lower()))
for row, scores in zip(rows, perl_rouge(release, prepared)[0], strict=True):
    print(json.dumps(row | scores))
