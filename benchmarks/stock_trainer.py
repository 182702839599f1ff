"""Training as one would write it well with stock, padded `transformers` modules.

It takes one document at a time, so that no source is padded, or several of similar length, which fill a GPU better.
Each source is encoded once and expanded, attention is SDPA, and AdamW is fused.
Tests hold each objective's loss and gradient norm equal to the package's.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BartForConditionalGeneration

from segre_dist.config import TrainConfig
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder

_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")


class Memory(NamedTuple):
    states_BMD: Tensor
    mask_BM: Tensor | None  # None for a lone document, since SDPA is faster without a mask

    def repeated(self, counts: Sequence[int]) -> "Memory":
        """Each document's, once for each of its texts."""
        if self.mask_BM is None:
            return Memory(self.states_BMD.expand(counts[0], -1, -1), None)
        repeats_B, total = torch.tensor(counts, device=self.mask_BM.device), sum(counts)
        return Memory(*(x.repeat_interleave(repeats_B, 0, output_size=total) for x in (self.states_BMD, self.mask_BM)))


class StockTrainer(ABC):
    objective: ClassVar[Any]

    def __init__(
        self, pretrained: ModelFolder, dropout: float | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._device, self._dtype, self._special = device, dtype, pretrained.special
        shape = pretrained.spec.with_dropout(dropout).backbone
        self._bart = BartForConditionalGeneration.from_pretrained(
            pretrained.name, **{key: getattr(shape, key) for key in _DROPOUTS}, attn_implementation="sdpa"
        )
        self._optimizer = torch.optim.AdamW(self._bart.to(device).train().parameters(), fused=True)

    @abstractmethod
    def _terms(self, requests: Sequence[Request]) -> tuple[Tensor, Tensor]:
        """The loss over the candidates and the references' NLL, each summed."""

    def update(self, requests: Sequence[Request], rate: float, at_a_time: int = 1) -> dict[str, float]:
        tokens = sum(len(one.drafted[0].tokens) - 1 - one.drafted[0].cut for one in requests)
        total = torch.zeros((), device=self._device)
        ordered = sorted(requests, key=lambda request: len(request.source))
        for start in range(0, len(ordered), at_a_time):
            with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                risk, nll = self._terms(ordered[start : start + at_a_time])
            loss = self.objective.er_weight * risk / len(requests) + self.objective.nll_weight * nll / tokens
            loss.backward()
            total += loss.detach()
        groups = self._optimizer.param_groups
        norm = nn.utils.clip_grad_norm_([x for group in groups for x in group["params"]], TrainConfig().max_grad_norm)
        for group in groups:
            group["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {"loss": float(total), "grad_norm": float(norm)}

    def _padded(self, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        ids_TN = pad_sequence([torch.tensor(text).long() for text in texts], True, -1).to(self._device)
        return ids_TN.masked_fill(ids_TN < 0, self._special.pad), ids_TN >= 0

    def _score(self, memory: Memory, pools: Sequence[Sequence[Text]]) -> list[Tensor]:
        """For each document, 3 x T: each text's log P and length, and for label smoothing its sum of the mean
        log-probability over the vocabulary. Forced tokens do not count."""
        texts, counts = [text for pool in pools for text in pool], [len(pool) for pool in pools]
        ids_TN, _ = self._padded([text.tokens for text in texts])
        end_T1 = torch.tensor([[len(text.tokens) - text.cut] for text in texts], device=self._device)
        position_N = torch.arange(ids_TN.shape[1], device=self._device)
        counted_TN = (position_N > 0) & (position_N < end_T1)
        inputs_TN = F.pad(ids_TN[:, :-1], (1, 0), value=self._special.start)
        states_TMD, mask_TM = memory.repeated(counts)
        logits_TNV = self._bart(
            encoder_outputs=(states_TMD,), attention_mask=mask_TM, decoder_input_ids=inputs_TN, use_cache=False
        ).logits
        logp_TN = -F.cross_entropy(logits_TNV.flatten(0, 1), ids_TN.flatten(), reduction="none").view_as(ids_TN)
        mean_TN = torch.zeros_like(logp_TN)
        if self.objective.label_smoothing:  # only on the references, which come first
            first_B = torch.tensor([0, *counts[:-1]], device=self._device).cumsum(0)
            mean_TN[first_B] = logits_TNV[first_B].float().log_softmax(2).mean(2)
        return list((torch.stack([logp_TN, torch.ones_like(logp_TN), mean_TN]) * counted_TN).sum(2).split(counts, 1))
