"""PEGASUS, whose layout a model from scratch has too."""

from dataclasses import replace

from segre_dist.model.backbones.bart import Bart
from segre_dist.model.spec import Architecture


class Pegasus(Bart):
    title, stock_class = "PEGASUS", "PegasusForConditionalGeneration"
    computed = ("embed_positions.weight",)

    def architecture(self) -> Architecture:
        return replace(
            super().architecture(),
            norm_first=True,
            embedding_norm=False,
            learned_positions=False,
            position_offset=0,
            has_first_token=False,
            unknown_word_id=self.config.get("unknown_word_id"),
            from_scratch=self.config.get("from_scratch", False),
        )
