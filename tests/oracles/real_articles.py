"""Hashes of what `generate` writes with bart-large-cnn, since running it takes minutes. From the repository's root:

python tests/oracles/real_articles.py DATA/cnndm/test.jsonl 3 > tests/fixtures/real_articles.json
"""

import hashlib
import json
import sys
from pathlib import Path

from transformers import AutoTokenizer, BartForConditionalGeneration, EncoderDecoderCache

# One article's beams have the same source keys, and `generate` spends most of its time on reordering those.
EncoderDecoderCache.reorder_cache = lambda cache, order: cache.self_attention_cache.reorder_cache(order)

name, found = "facebook/bart-large-cnn", {1: [], 4: [], 16: []}
stock, tokenizer = BartForConditionalGeneration.from_pretrained(name), AutoTokenizer.from_pretrained(name)
for line in Path(sys.argv[1]).read_bytes().splitlines()[: int(sys.argv[2])]:
    inputs = tokenizer(json.loads(line)["document"], truncation=True, max_length=1024, return_tensors="pt")
    for beams, hashes in found.items():
        text = tokenizer.decode(stock.generate(**inputs, num_beams=beams)[0], skip_special_tokens=True)
        hashes.append(hashlib.sha256(text.encode()).hexdigest())
print(json.dumps(found, indent=1))
