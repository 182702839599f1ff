"""The choices that change a score."""

from dataclasses import dataclass

from segre_dist.config import Combine, WordSplitter
from segre_dist.config.objectives import FAITHFULNESS_MODEL

BERTSCORE_MODEL = "FacebookAI/roberta-large"
BARTSCORE_MODEL = "facebook/bart-large-cnn"


@dataclass(frozen=True)
class Settings:
    split: bool = True  # a text of one line into sentences
    tokenizer: WordSplitter | None = None  # ROUGE's; None chooses by the language of the references
    combine: Combine = "pooled"  # ROUGE over several references
    join_lines: bool = False  # before BERTScore and BARTScore, for which a line break is a token
    bertscore_model: str = BERTSCORE_MODEL
    bertscore_layer: int | None = None
    rescale: bool = False
    bartscore_model: str = BARTSCORE_MODEL
    faithfulness_model: str = FAITHFULNESS_MODEL
    model: str = "facebook/bart-large-cnn"  # any model with the vocabulary of the predictions' tokens
