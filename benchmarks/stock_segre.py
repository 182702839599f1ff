"""The default SeGRe objective as one would write it well with stock, padded `transformers` modules.

It takes one document at a time, so no source is padded. Each source is encoded once and expanded, attention is SDPA,
and AdamW is fused. A test holds its loss and gradient norm equal to the package's.
"""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BartForConditionalGeneration
from transformers.models.bart.modeling_bart import BartDecoderLayer

from segre_dist.config import ObjectiveConfig, TrainConfig
from segre_dist.data.packing import Request
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.model.pretrained import Pretrained

_OBJECTIVE, _TRAIN = ObjectiveConfig(), TrainConfig()


class _TwoEncoders(nn.Module):
    def __init__(self, bart: BartForConditionalGeneration, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        config = copy.deepcopy(bart.config)
        config.decoder_ffn_dim = config.encoder_ffn_dim
        self.first = bart.model.encoder
        layers = [BartDecoderLayer(config, index) for index in range(config.encoder_layers)]
        for layer, model in zip(layers, self.first.layers, strict=True):
            layer.self_attn = copy.deepcopy(model.self_attn)  # which is not causal
        self.second = nn.ModuleList(layers)
        self.second.load_state_dict({name: weights[f"reviser.layers.{name}"] for name in self.second.state_dict()})

    def revise(self, source_1MD: Tensor, ids_TN: Tensor, mask_TN: Tensor) -> Tensor:
        first = self.first
        x_TND = first.layernorm_embedding(first.embed_tokens(ids_TN) + first.embed_positions(ids_TN))
        x_TND = F.dropout(x_TND, first.dropout, self.training)
        for layer in self.second:
            x_TND = layer(x_TND, mask_TN[:, None, None], encoder_hidden_states=source_1MD.expand(len(ids_TN), -1, -1))
        return x_TND


class StockSegre:
    def __init__(self, pretrained: Pretrained, dropout: float | None, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype, self._special = device, dtype, pretrained.special
        self._not_words = set(pretrained.stock_tokenizer.all_special_ids)
        self._bart = BartForConditionalGeneration.from_pretrained(
            pretrained.name, config=pretrained.training_config(dropout), attn_implementation="sdpa"
        )
        self._encoders = _TwoEncoders(self._bart, pretrained.load_weights())
        model = nn.ModuleList([self._bart, self._encoders]).to(device).train()
        self._momentum = copy.deepcopy(self._encoders).eval().requires_grad_(False)
        self._parameters = list(model.parameters())
        self._optimizer = torch.optim.AdamW(self._parameters, fused=True)

    def update(self, requests: Sequence[Request], rate: float) -> dict[str, float]:
        tokens = sum(len(one.drafted[0].tokens) - 1 - one.drafted[0].cut for one in requests)
        total = torch.zeros((), device=self._device)
        for request in requests:
            with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                risk, nll = self._terms(request)
            loss = _OBJECTIVE.er_weight * risk / len(requests) + _OBJECTIVE.nll_weight * nll / tokens
            loss.backward()
            total += loss.detach()
        norm = nn.utils.clip_grad_norm_(self._parameters, _TRAIN.max_grad_norm)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            for average, parameter in zip(self._momentum.parameters(), self._encoders.parameters(), strict=True):
                average.lerp_(parameter, 1 - _OBJECTIVE.momentum)
        return {"loss": float(total), "grad_norm": float(norm)}

    def _padded(self, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        ids_TN = pad_sequence([torch.tensor(text).long() for text in texts], True, -1).to(self._device)
        return ids_TN.masked_fill(ids_TN < 0, self._special.pad), ids_TN >= 0

    def _score(self, memory_1MD: Tensor, texts: Sequence[Text]) -> tuple[Tensor, Tensor]:
        """Each text's log P and length, without its forced tokens."""
        ids_TN, counted_TN = self._padded([text.tokens for text in texts])
        counted_TN[:, 0] = False
        for row, text in enumerate(texts):
            counted_TN[row, len(text.tokens) - text.cut :] = False
        inputs_TN = F.pad(ids_TN[:, :-1], (1, 0), value=self._special.start)
        memory = (memory_1MD.expand(len(texts), -1, -1),)
        logits_TNV = self._bart(encoder_outputs=memory, decoder_input_ids=inputs_TN, use_cache=False).logits
        nll_TN = F.cross_entropy(logits_TNV.flatten(0, 1), ids_TN.flatten(), reduction="none").view_as(ids_TN)
        return -(nll_TN * counted_TN).sum(1), counted_TN.sum(1)

    def _terms(self, request: Request) -> tuple[Tensor, Tensor]:
        if request.draft is None:
            raise ValueError("The SeGRe objective needs a draft.")
        source_1M, _ = self._padded([request.source])
        source_1MD = self._encoders.first(source_1M).last_hidden_state
        draft_1ND = self._encoders.revise(source_1MD, *self._padded([request.draft]))
        drafted = self._score(source_1MD, request.drafted)
        revised = self._score(torch.cat([source_1MD, draft_1ND], 1), request.revised)
        drafting = len(request.drafted) > 1
        texts, (logp_T, length_T) = (request.drafted, drafted) if drafting else (request.revised, revised)
        quality_C = self._quality(source_1M, [text.tokens for text in texts])[1:]
        if not drafting:
            quality_C = quality_C - quality_C[[text.tokens is request.draft for text in texts[1:]].index(True)]
        weight_C = (_OBJECTIVE.scale * logp_T / length_T**_OBJECTIVE.alpha)[1:].softmax(0)
        return -(weight_C * quality_C).sum(), -(drafted[0][0] + revised[0][0]) / 2

    @torch.no_grad()
    def _quality(self, source_1M: Tensor, texts: Sequence[Tokens]) -> Tensor:
        """The mix of nearness and ROUGE-1 to the first text."""
        ids_TN, mask_TN = self._padded(texts)
        states_TND = self._momentum.revise(self._momentum.first(source_1M).last_hidden_state, ids_TN, mask_TN).float()
        mean_TD = (states_TND * mask_TN[..., None]).sum(1) / mask_TN.sum(1, keepdim=True)
        counts = [Counter(token for token in text.tolist() if token not in self._not_words) for text in texts]
        f1_T = mean_TD.new_tensor([2 * (one & counts[0]).total() / (one.total() + counts[0].total()) for one in counts])
        return f1_T.lerp(-(mean_TD - mean_TD[0]).norm(dim=1), _OBJECTIVE.semantic_share)
