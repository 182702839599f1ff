"""How the supported backbones differ, and what our own settings add to a `transformers` config."""

import copy

from transformers import BartConfig

# PEGASUS's config has the same fields as BART's, so the two stand for each other in annotations.
STOCK_MODELS = {"bart": "BartForConditionalGeneration", "pegasus": "PegasusForConditionalGeneration"}


def is_pegasus(config: BartConfig) -> bool:
    """Norms come first in its layers and last in its stacks, its positions are fixed, and texts have no first token."""
    return config.model_type == "pegasus"


def has_pointer(config: BartConfig) -> bool:
    return getattr(config, "pointer", False)


def with_pointer(config: BartConfig, pointer: bool) -> BartConfig:
    config = copy.deepcopy(config)
    if pointer != has_pointer(config):
        config.pointer = pointer
    return config


def unknown_word(config: BartConfig) -> int | None:
    """Its id, in a vocabulary of words."""
    return getattr(config, "unknown_word_id", None)


def copied_unknown(config: BartConfig) -> int | None:
    """The id of the unknown word, if a pointer can copy such words. Their own ids then follow the vocabulary's."""
    return unknown_word(config) if has_pointer(config) else None


def output_size(config: BartConfig) -> int:
    """How many ids the model can write."""
    return config.vocab_size + (0 if copied_unknown(config) is None else config.max_position_embeddings)
