"""BARTScore-F (Yuan et al., 2021): how well BART predicts each of two texts from the other."""

from collections.abc import Iterable, Iterator, Sequence

import torch

from segre_dist.metrics.batches import batches
from segre_dist.metrics.settings import BARTSCORE_MODEL
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build

_PAIRS_AT_ONCE = 64


class BartScore:
    def __init__(self, model: str = BARTSCORE_MODEL, device: str | torch.device | None = None) -> None:
        self.device = default_device() if device is None else torch.device(device)
        self._pretrained = pretrained = ModelFolder.open(model).with_spec(revises=False)
        self._model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, self.device).eval()
        self._limit = pretrained.positions
        self.signature = f"bartscore|model:{model}|direction:mean-of-both|higher:better"

    def is_cut(self, text: str) -> bool:
        return self._pretrained.tokenizer.encode([text], self._limit)[0].cut

    def score(self, pairs: Iterable[tuple[str, str]]) -> list[float]:
        """For each (hypothesis, reference), the mean over both directions of the log-probability per token."""
        return list(self.stream(list(pairs)))

    def stream(self, pairs: Sequence[tuple[str, str]]) -> Iterator[float]:
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            part = pairs[start : start + _PAIRS_AT_ONCE]
            found = self.directed([*part, *((reference, text) for text, reference in part)])
            yield from ((found[text, reference] + found[reference, text]) / 2 for text, reference in part)

    @torch.no_grad()
    def directed(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """For each (source, target), minus the target's mean token loss. A source is encoded once."""
        distinct = list(dict.fromkeys(text for pair in pairs for text in pair))
        tokens = dict(zip(distinct, self._pretrained.tokenizer.encode(distinct, self._limit), strict=True))
        targets: dict[str, list[str]] = {}
        for source, target in dict.fromkeys(pairs):
            targets.setdefault(source, []).append(target)
        requests = {one: Request(tokens[one].tokens, [tokens[text] for text in targets[one]]) for one in targets}
        found: dict[tuple[str, str], float] = {}
        for sources in batches(requests, lambda source: requests[source].size, self.device.type):
            batch = ScoreBatch.of([requests[one] for one in sources], self._pretrained.special, "draft", self.device)
            # Unlike in training, the first and the end token count too.
            sums = batch.inputs.sums(self._model(batch).logp_N).tolist()
            keys = [(source, target) for source in sources for target in targets[source]]
            found |= {key: total / count for key, total, count in zip(keys, sums, batch.inputs.lengths, strict=True)}
        return found
