"""Tiny random T5s and mBARTs, saved as the published ones are."""

import torch
from transformers import (
    GenerationConfig,
    MBart50Tokenizer,
    MBartConfig,
    MBartForConditionalGeneration,
    MBartTokenizer,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES

PIECES = ["\u2581", *(f"{space}{letter}" for space in ("", "\u2581") for letter in "abcdefghijklmnopqrstuvwxyz:")]


def _vocabulary(*controls, last=()):
    return [(piece, -1.0 * (piece in PIECES)) for piece in (*controls, *PIECES, *last)]


def _save(folder, model, tokenizer):
    with torch.no_grad():
        for parameter in (x for x in model.parameters() if x.dim() == 1):
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_t5(folder, flan=False, max_length=14, **changes):
    """Its heads do not add up to its width, and its texts are longer than its position bias reaches."""
    torch.manual_seed(0)
    tokenizer = T5Tokenizer(vocab=_vocabulary("<pad>", "</s>", "<unk>"), extra_ids=0)
    shape = dict(d_model=32, d_kv=8, num_heads=3, d_ff=48, num_layers=3, num_decoder_layers=2, n_positions=96)
    shape |= dict(relative_attention_num_buckets=8, relative_attention_max_distance=10, decoder_start_token_id=0)
    shape |= dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False) if flan else {}
    task = dict(prefix="summarize: ", num_beams=3, min_length=3, max_length=max_length, no_repeat_ngram_size=2)
    config = T5Config(vocab_size=len(tokenizer), task_specific_params={"summarization": task}, **shape | changes)
    model = T5ForConditionalGeneration(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter *= 8 if "relative" in name else 0.3 if "shared" in name else 2 if name.endswith("o.weight") else 1
    if flan:
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.shared.weight))
    return _save(folder, model, tokenizer)


def save_mbart(folder, languages=25):
    """From German to French."""
    torch.manual_seed(0)
    kind = MBartTokenizer if languages == 25 else MBart50Tokenizer
    vocabulary = _vocabulary("<s>", "<pad>", "</s>", "<unk>", last=[*FAIRSEQ_LANGUAGE_CODES[:languages], "<mask>"])
    tokenizer = kind(vocab=vocabulary, src_lang="de_DE", tgt_lang="fr_XX")
    shape = dict(d_model=32, encoder_layers=2, decoder_layers=2, encoder_ffn_dim=48, decoder_ffn_dim=56, init_std=0.3)
    shape |= dict(encoder_attention_heads=4, decoder_attention_heads=2, max_position_embeddings=96)
    model = MBartForConditionalGeneration(MBartConfig(vocab_size=len(tokenizer), scale_embedding=True, **shape))
    model.final_logits_bias[0, 4 + len(PIECES) :] = -9
    french, start = tokenizer.convert_tokens_to_ids("fr_XX"), "decoder_start_token_id"
    first = {start: french} if languages == 25 else {start: 2, "forced_bos_token_id": french}
    special = dict(bos_token_id=0, pad_token_id=1, eos_token_id=2, forced_eos_token_id=2, **first)
    model.generation_config = GenerationConfig(num_beams=3, max_length=14, no_repeat_ngram_size=2, **special)
    return _save(folder, model, tokenizer)
