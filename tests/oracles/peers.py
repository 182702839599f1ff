"""Scores pairs with the tool that defines a metric, and prints one JSON object with `scores` and `seconds`.

    python tests/oracles/peers.py TOOL [MODEL [LAYER]] < pairs.jsonl

Each row has a prediction and one reference. Run it in an environment with transformers 4, bert_score, rouge-score and
rouge-metric; perl_rouge.py says how to set up the last. Loading a model is not timed.
"""

import json
import sys
import time
from pathlib import Path

ROUGES = ["rouge1", "rouge2", "rougeLsum"]


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def perl(pairs):
    import rouge_metric
    from perl_rouge import perl_rouge

    release = Path(rouge_metric.__file__).parent / "RELEASE-1.5.5"
    scores, seconds = perl_rouge(release, [dict(prediction=text, reference=wanted) for text, wanted in pairs])
    return [[row[name] for name in ROUGES] for row in scores], seconds


def rouge_score(pairs):
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGES, use_stemmer=True)
    scores, seconds = timed(lambda: [scorer.score(wanted, text) for text, wanted in pairs])
    return [[row[name].fmeasure for name in ROUGES] for row in scores], seconds


def bert_score(pairs, model, layer):
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=model, num_layers=int(layer))
    scorer.score(["A warm-up."], ["For the libraries."])
    # On a CPU, 16 wastes less on padding than the default of 64.
    scores, seconds = timed(lambda: scorer.score(*map(list, zip(*pairs, strict=True)), batch_size=16))
    return list(zip(*(part.tolist() for part in scores), strict=True)), seconds


def _bart(pairs, name, losses):
    """`losses(model, encode, directed)` gives the mean token loss of each (source, target)."""
    import torch
    from transformers import AutoTokenizer, BartForConditionalGeneration

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokenizer = BartForConditionalGeneration.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    model.to(device).eval().config.use_cache = False

    def encode(texts):
        limit = model.config.max_position_embeddings
        return tokenizer(list(texts), truncation=True, max_length=limit, padding=True, return_tensors="pt").to(device)

    with torch.no_grad():
        losses(model, encode, [("A warm-up.", "For the libraries.")])
        found, seconds = timed(lambda: losses(model, encode, [*pairs, *(pair[::-1] for pair in pairs)]))
    return [[-(there + back) / 2] for there, back in zip(found, found[len(pairs) :], strict=False)], seconds


def bart_loss(pairs, name):
    """BART's own loss, one pair at a time."""

    def losses(model, encode, directed):
        return [model(**encode([a]), labels=encode([b]).input_ids).loss.item() for a, b in directed]

    return _bart(pairs, name, losses)


def bart_batched(pairs, name):
    """In padded batches of 4 like the metric's authors, but sorted by length."""
    from torch.nn.functional import cross_entropy

    def losses(model, encode, directed):
        ordered, found = sorted(directed, key=lambda pair: (len(pair[1]) // 50, len(pair[0]))), {}
        for start in range(0, len(ordered), 4):
            batch = ordered[start : start + 4]
            sources, targets = map(encode, zip(*batch, strict=True))
            inputs = model.prepare_decoder_input_ids_from_labels(targets.input_ids)
            logits = model(**sources, decoder_input_ids=inputs).logits
            each = cross_entropy(logits.flatten(0, 1), targets.input_ids.flatten(), reduction="none")
            mask = targets.attention_mask
            found.update(zip(batch, ((each.view_as(mask) * mask).sum(1) / mask.sum(1)).tolist(), strict=True))
        return [found[pair] for pair in directed]

    return _bart(pairs, name, losses)


if __name__ == "__main__":
    tool = {one.__name__: one for one in (perl, rouge_score, bert_score, bart_loss, bart_batched)}[sys.argv[1]]
    scores, seconds = tool([(row["prediction"], row["reference"]) for row in map(json.loads, sys.stdin)], *sys.argv[2:])
    print(json.dumps({"scores": scores, "seconds": seconds}))
