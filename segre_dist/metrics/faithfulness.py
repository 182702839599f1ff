"""Whether a document entails each sentence of its summary, by a classifier that reads the document in chunks."""

from collections.abc import Sequence
from statistics import fmean

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from segre_dist.errors import Missing, UserError
from segre_dist.metrics.batches import batches
from segre_dist.metrics.sentences import sentence_spans
from segre_dist.model.precision import default_device

_PAIR_TOKENS = 512  # of a chunk and a claim. A quarter is the claim's


def mean_support(sentences: Sequence[tuple[str, float]]) -> float:
    """From 0 to 1. A summary without a sentence has 0."""
    return fmean(p for _, p in sentences) if sentences else 0.0


class Entailment:
    def __init__(self, model: str, device: str | torch.device | None = None) -> None:
        self.device = default_device() if device is None else torch.device(device)
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(model, split_special_tokens=True)
            self._model, report = AutoModelForSequenceClassification.from_pretrained(
                model, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise Missing(f"{model} cannot be loaded as a classifier: {error}") from error
        labels = self._model.config.id2label
        entailed = [index for index, name in labels.items() if name.lower().startswith(("entail", "support"))]
        if len(entailed) != 1 or report["missing_keys"]:
            raise UserError(f"{model} is no entailment classifier. Its labels are {', '.join(labels.values())}.")
        self._label, self._limit = entailed[0], min(_PAIR_TOKENS, self._tokenizer.model_max_length)
        self._model.to(self.device).eval()
        self.signature = f"faithfulness|model:{model}|tokens:{self._limit}|chunks:max|sentences:mean"

    def chunks(self, document: str) -> list[str]:
        """Whole sentences, as many as fit. One that alone is too long is cut into several."""
        room, found, start, end, size = self._limit * 3 // 4, [], 0, 0, 0
        for first, last in sentence_spans(document):
            spans = self._tokenizer(document[first:last], add_special_tokens=False, return_offsets_mapping=True)
            for part in (spans.offset_mapping[at : at + room] for at in range(0, len(spans.input_ids), room)):
                if size + len(part) > room:
                    found.append(document[start:end])
                    start, size = first + part[0][0], 0
                end, size = first + part[-1][1], size + len(part)
        return [*found, document[start:end]]

    @torch.no_grad()
    def sentences(self, document: str, summaries: Sequence[str]) -> list[list[tuple[str, float]]]:
        """Each summary's sentences, with the highest probability that any chunk entails it."""
        claims = [[text[start:end] for start, end in sentence_spans(text)] for text in summaries]
        best = {claim: 0.0 for own in claims for claim in own}
        pairs = [(chunk, claim) for chunk in filter(None, self.chunks(document)) for claim in best]
        encoded = {pair: self._tokenizer(*pair, truncation=True, max_length=self._limit) for pair in pairs}
        for some in batches(encoded, lambda pair: len(encoded[pair].input_ids), self.device.type):
            inputs = self._tokenizer.pad([encoded[pair] for pair in some], return_tensors="pt").to(self.device)
            for (_, claim), p in zip(
                some, self._model(**inputs).logits.softmax(1)[:, self._label].tolist(), strict=True
            ):
                best[claim] = max(best[claim], p)
        return [[(claim, best[claim]) for claim in own] for own in claims]
