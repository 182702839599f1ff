"""A Transformer with random weights, and a tokenizer trained on the user's data, saved as an ordinary model folder.

Its layout is PEGASUS's: sinusoidal positions and scaled embeddings as in the original Transformer, and norms first,
which trains without a tuned warm-up.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from segre_dist.config import ScratchConfig

_PAD, _EOS, _UNKNOWN = "<pad>", "</s>", "<unk>"
_WORD = r"\w+(?:['\u2019-]\w+)*|[^\w\s]"


def scratch_shape(settings: ScratchConfig) -> transformers.PegasusConfig:
    sides = {"layers": settings.layers, "attention_heads": settings.heads, "ffn_dim": 4 * settings.width}
    return transformers.PegasusConfig(
        vocab_size=settings.vocabulary,
        d_model=settings.width,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()},
        max_position_embeddings=1024,
        activation_function="relu",
        scale_embedding=True,
        init_std=(0.4 / settings.width) ** 0.5,
        from_scratch=True,
        **({"unknown_word_id": 2} if settings.tokens == "words" else {}),
    )


def save_random_model(folder: Path, settings: ScratchConfig, texts: Iterable[str], seed: int) -> None:
    backend = (_word_tokenizer if settings.tokens == "words" else _subword_tokenizer)(texts, settings.vocabulary)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=_PAD, eos_token=_EOS).save_pretrained(
        folder
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        shape = scratch_shape(settings.changed(vocabulary=backend.get_vocab_size()))
        model = transformers.PegasusForConditionalGeneration(shape)
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=settings.width**-0.5)
    model.generation_config.num_beams = 4
    model.save_pretrained(folder)


def _word_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """The unknown word is no special token, so that decoding a reference shows it."""
    split = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    counts = Counter(word for text in texts for word, _ in split.pre_tokenize_str(text))
    words = [_PAD, _EOS, _UNKNOWN, *(word for word, _ in counts.most_common(size - 3))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, _UNKNOWN))
    tokenizer.pre_tokenizer = split
    return tokenizer


def _subword_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[_PAD, _EOS], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
