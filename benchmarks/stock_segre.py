"""The default SeGRe objective as one would write it well with stock, padded `transformers` modules."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import BartForConditionalGeneration
from transformers.models.bart.modeling_bart import BartDecoderLayer

from benchmarks.stock_trainer import Memory, StockTrainer
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Tokens
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder

_OBJECTIVE = objective_config()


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

    def encode(self, ids_BM: Tensor, mask_BM: Tensor) -> Memory:
        mask = mask_BM if len(ids_BM) > 1 else None
        return Memory(self.first(ids_BM, mask).last_hidden_state, mask)

    def revise(self, sources: Memory, ids_TN: Tensor, mask_TN: Tensor) -> Tensor:
        first, seen = self.first, None if sources.mask_BM is None else sources.mask_BM[:, None, None]
        x_TND = first.layernorm_embedding(first.embed_tokens(ids_TN) + first.embed_positions(ids_TN))
        x_TND = F.dropout(x_TND, first.dropout, self.training)
        for layer in self.second:
            x_TND = layer(
                x_TND, mask_TN[:, None, None], encoder_hidden_states=sources.states_BMD, encoder_attention_mask=seen
            )
        return x_TND


class StockSegre(StockTrainer):
    objective = _OBJECTIVE

    def __init__(
        self, pretrained: ModelFolder, dropout: float | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(pretrained, dropout, device, dtype)
        self._not_words = set(pretrained.tokenizer.stock.all_special_ids)
        self._encoders = _TwoEncoders(self._bart, pretrained.load_weights()).to(device).train()
        self._momentum = copy.deepcopy(self._encoders).eval().requires_grad_(False)
        self._optimizer.add_param_group({"params": list(self._encoders.second.parameters())})

    def update(self, requests: Sequence[Request], rate: float, at_a_time: int = 1) -> dict[str, float]:
        result = super().update(requests, rate, at_a_time)
        with torch.no_grad():
            for average, parameter in zip(self._momentum.parameters(), self._encoders.parameters(), strict=True):
                average.lerp_(parameter, 1 - _OBJECTIVE.momentum)
        return result

    def _terms(self, requests: Sequence[Request]) -> tuple[Tensor, Tensor]:
        padded_sources = self._padded([request.source for request in requests])
        sources = self._encoders.encode(*padded_sources)
        drafts_BN, mask_BN = self._padded([request.draft for request in requests if request.draft is not None])
        both = Memory(
            torch.cat([sources.states_BMD, self._encoders.revise(sources, drafts_BN, mask_BN)], 1),
            None if sources.mask_BM is None else torch.cat([sources.mask_BM, mask_BN], 1),
        )
        all_drafted = self._score(sources, [request.drafted for request in requests])
        all_revised = self._score(both, [request.revised for request in requests])
        pools = [[text.tokens for text in max(one.drafted, one.revised, key=len)] for one in requests]
        qualities = self._qualities(padded_sources, pools)
        risks, nlls = [], []
        for request, drafted, revised, quality_T in zip(requests, all_drafted, all_revised, qualities, strict=True):
            drafting, quality_C = len(request.drafted) > 1, quality_T[1:]
            logp_T, length_T, _ = drafted if drafting else revised
            if not drafting:
                draft = [text.tokens is request.draft for text in request.revised[1:]].index(True)
                quality_C = quality_C - quality_C[draft]
            weight_C = (_OBJECTIVE.scale * logp_T / length_T**_OBJECTIVE.alpha)[1:].softmax(0)
            risks.append(-(weight_C * quality_C).sum())
            nlls.append(-(drafted[0, 0] + revised[0, 0]) / 2)
        return torch.stack(risks).sum(), torch.stack(nlls).sum()

    @torch.no_grad()
    def _qualities(self, padded_sources: tuple[Tensor, Tensor], pools: Sequence[Sequence[Tokens]]) -> list[Tensor]:
        """The mix of nearness and ROUGE-1 to each pool's first text."""
        sizes, qualities = [len(pool) for pool in pools], []
        ids_TN, mask_TN = self._padded([text for pool in pools for text in pool])
        sources = self._momentum.encode(*padded_sources).repeated(sizes)
        states_TND = self._momentum.revise(sources, ids_TN, mask_TN).float()
        means_TD = (states_TND * mask_TN[..., None]).sum(1) / mask_TN.sum(1, keepdim=True)
        for pool, mean_TD in zip(pools, means_TD.split(sizes), strict=True):
            counts = [Counter(token for token in text.tolist() if token not in self._not_words) for text in pool]
            f1_T = mean_TD.new_tensor([2 * (x & counts[0]).total() / (x.total() + counts[0].total()) for x in counts])
            qualities.append(f1_T.lerp(-(mean_TD - mean_TD[0]).norm(dim=1), _OBJECTIVE.semantic_share))
        return qualities
