"""mBART-25 and mBART-50. Their tokenizers say where the language codes go."""

from dataclasses import replace

from segre_dist.model.backbones.bart import Bart
from segre_dist.model.spec import Architecture


class MBart(Bart):
    title, stock_class = "mBART", "MBartForConditionalGeneration"

    def architecture(self) -> Architecture:
        return replace(super().architecture(), norm_first=True)
