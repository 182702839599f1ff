"""BERTScore (Zhang et al., 2020), equal to `bert_score` under transformers 4 without idf weights."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from segre_dist.errors import UserError
from segre_dist.metrics.batches import batches
from segre_dist.metrics.settings import BERTSCORE_MODEL
from segre_dist.model.layers import Linear
from segre_dist.model.precision import default_device

# The layers that the metric's authors chose, and their scores for unrelated sentences under the English default.
_LAYERS = {"roberta-large": 17, "roberta-base": 10, "xlm-roberta-large": 17, "xlm-roberta-base": 9}
_LAYERS |= {"bert-base-uncased": 9, "bert-base-multilingual-cased": 9, "bert-base-chinese": 8}
_BASELINES = {("roberta-large", 17): (0.83150584, 0.8314941, 0.83122575)}
_FAMILIES = ("roberta", "xlm-roberta", "bert")
_PAIRS_AT_ONCE = 256  # whose states are in memory


class Similarity(NamedTuple):
    """Each is 1 for equal texts."""

    precision: float
    recall: float
    f1: float


class _States(NamedTuple):
    unit_ND: Tensor
    counted_N: Tensor  # False for the first and the end token, which can still be another token's best match


class BertScore:
    def __init__(
        self,
        model: str = BERTSCORE_MODEL,
        layer: int | None = None,
        device: str | torch.device | None = None,
        rescale: bool = False,
    ) -> None:
        """`model` is a BERT, RoBERTa or XLM-R, as a folder or a hub name. Well-known ones have a default `layer`."""
        self.device = default_device() if device is None else torch.device(device)
        short_name = model.rstrip("/").rpartition("/")[2]
        try:
            config, self._tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
        except (OSError, ValueError) as error:
            raise UserError(f"BERTScore cannot open {model}: {error}") from error
        if config.model_type not in _FAMILIES:
            raise UserError(f"{model} is a {config.model_type} model. BERTScore takes: {', '.join(_FAMILIES)}.")
        layer = _LAYERS.get(short_name) if layer is None else layer
        if layer is None or not 1 <= layer <= config.num_hidden_layers:
            raise UserError(f"BERTScore needs a layer of {model}, from 1 to {config.num_hidden_layers}. Name one.")
        if rescale and (short_name, layer) not in _BASELINES:
            raise UserError("BERTScore can be rescaled only for layer 17 of roberta-large.")
        self._baseline = _BASELINES[short_name, layer] if rescale else (0.0, 0.0, 0.0)
        # `bert_score` asks for this space, and transformers 5 ignores the way in which it asks.
        self._prefix = " " if config.model_type == "roberta" else ""
        reserved = 0 if config.model_type == "bert" else config.pad_token_id + 1
        self._limit = min(self._tokenizer.model_max_length, config.max_position_embeddings - reserved)
        config.num_hidden_layers = layer
        self._name, self._config = model, config
        self.signature = f"bertscore|model:{model}|layer:{layer}|idf:no|rescaled:{'yes' if rescale else 'no'}"

    @cached_property
    def model(self) -> nn.Module:
        """Loaded on first use, so that bad settings can be found without it."""
        return _load(self._name, self._config).to(self.device)

    def encode(self, text: str, cut: bool = True) -> list[int]:
        text = text.strip()
        return self._tokenizer.encode(
            text and self._prefix + text, truncation=cut, max_length=self._limit if cut else None, verbose=False
        )

    def is_cut(self, text: str) -> bool:
        return len(self.encode(text, cut=False)) > self._limit

    def score(self, pairs: Iterable[tuple[str, str]]) -> list[Similarity]:
        """For each (hypothesis, reference). If either is empty, the three are 0 before any rescaling."""
        return list(self.stream(list(pairs)))

    def stream(self, pairs: Sequence[tuple[str, str]]) -> Iterator[Similarity]:
        """A text that neighbouring pairs share goes through the model once."""
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            for scores in self._raw(pairs[start : start + _PAIRS_AT_ONCE]):
                yield Similarity(*((one - low) / (1 - low) for one, low in zip(scores, self._baseline, strict=True)))

    @torch.no_grad()
    def _raw(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        # A caller's autocast would round away the small gaps between one document's candidates.
        with torch.autocast(self.device.type, enabled=False):
            states = self._states({text: self.encode(text) for pair in pairs for text in pair})
            return torch.stack([_matched(states[text], states[reference]) for text, reference in pairs]).tolist()

    def _states(self, tokens: dict[str, list[int]]) -> dict[str, _States]:
        tokenizer, states = self._tokenizer, {}
        for texts in batches(tokens, lambda text: len(tokens[text]), self.device.type):
            batch = tokenizer.pad(
                {"input_ids": [tokens[text] for text in texts]}, padding_side="right", return_tensors="pt"
            ).to(self.device)
            unit_BTD = F.normalize(self.model(**batch).last_hidden_state, dim=2)
            counted_BT = (batch.input_ids != tokenizer.cls_token_id) & (batch.input_ids != tokenizer.sep_token_id)
            for text, unit_TD, counted_T in zip(texts, unit_BTD, counted_BT, strict=True):
                states[text] = _States(unit_TD[: len(tokens[text])], counted_T[: len(tokens[text])])
        return states


def _load(name: str, config: Any) -> nn.Module:
    try:
        model, report = AutoModel.from_pretrained(
            name, config=config, dtype=torch.float32, add_pooling_layer=False, output_loading_info=True
        )
    except OSError as error:
        raise UserError(f"Cannot read the weights of {name}: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.")
    for path, stock in list(model.named_modules()):
        if isinstance(stock, nn.Linear):
            fast = Linear(stock.in_features, stock.out_features, device="meta")
            fast.weight, fast.bias = stock.weight, stock.bias
            model.set_submodule(path, fast)
    return model.eval().requires_grad_(False)


def _matched(hypothesis: _States, reference: _States) -> Tensor:
    cosine_NM = hypothesis.unit_ND @ reference.unit_ND.T
    precision = (cosine_NM.amax(1) * hypothesis.counted_N).sum() / hypothesis.counted_N.sum()
    recall = (cosine_NM.amax(0) * reference.counted_N).sum() / reference.counted_N.sum()
    scores = torch.stack([precision, recall, 2 * precision * recall / (precision + recall)])
    return scores.where(scores.isfinite().all(), 0.0)  # an empty text has divided by 0
