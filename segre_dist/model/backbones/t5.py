"""T5, and T5 1.1 and FLAN-T5, which have a gated feed-forward layer and an output layer of their own."""

from typing import Any

from segre_dist.model.backbones.bart import Bart
from segre_dist.model.spec import Architecture

_LONGEST = 4096  # it has no limit of its own, but attention holds a square of biases for each head
_OF_STACK = {
    "layer_norm": "final_layer_norm",
    "relative_bias": "block.0.layer.0.SelfAttention.relative_attention_bias",
}


class T5(Bart):
    title, stock_class = "T5", "T5ForConditionalGeneration"
    idle = ("EncDecAttention.relative_attention_bias.weight",)

    def architecture(self) -> Architecture:
        config = self.config
        return Architecture(
            vocab_size=config["vocab_size"],
            d_model=config["d_model"],
            max_position_embeddings=_LONGEST,
            encoder_layers=config["num_layers"],
            decoder_layers=config["num_decoder_layers"],
            encoder_attention_heads=config["num_heads"],
            decoder_attention_heads=config["num_heads"],
            encoder_ffn_dim=config["d_ff"],
            decoder_ffn_dim=config["d_ff"],
            activation_function=config["dense_act_fn"],
            scale_embedding=False,
            pad_token_id=None,  # it is also the decoder's start token
            dropout=config["dropout_rate"],
            attention_dropout=config["dropout_rate"],
            activation_dropout=config["dropout_rate"],
            norm_first=True,
            embedding_norm=False,
            has_first_token=False,
            head_width=config["d_kv"],
            biases=False,
            rms_norm_eps=config["layer_norm_epsilon"],
            gated=config["is_gated_act"],
            relative_buckets=config["relative_attention_num_buckets"],
            relative_reach=config["relative_attention_max_distance"],
            scales_attention=False,
            scales_output=config["scale_decoder_outputs"],
            drops_output=True,
            has_own_head=not config["scale_decoder_outputs"],  # `tie_word_embeddings` reads True for both kinds
            overflows_float16=True,
        )

    def stock_names(self, name: str) -> list[str]:
        if name == "shared":
            head = ["lm_head"] * self.config["scale_decoder_outputs"]
            return [f"{x}.weight" for x in ("shared", "encoder.embed_tokens", "decoder.embed_tokens", *head)]
        if name in ("lm_head", "final_logits_bias"):
            return ["lm_head.weight"] * (name == "lm_head")
        stack, part, *rest, _ = name.split(".")
        if part != "layers":
            return [f"{stack}.{_OF_STACK[part]}.weight"]
        index, module, *projection = rest
        last, letter = 2 if stack == "decoder" else 1, projection[0][0] if projection else ""
        place = {
            "self_attn": f"0.SelfAttention.{letter}",
            "self_attn_layer_norm": "0.layer_norm",
            "encoder_attn": f"1.EncDecAttention.{letter}",
            "encoder_attn_layer_norm": "1.layer_norm",
            "fc1": f"{last}.DenseReluDense.{'wi_0' if self.config['is_gated_act'] else 'wi'}",
            "gate": f"{last}.DenseReluDense.wi_1",
            "fc2": f"{last}.DenseReluDense.wo",
            "final_layer_norm": f"{last}.layer_norm",
        }
        return [f"{stack}.block.{index}.layer.{place[module]}.weight"]

    def source_length(self) -> int:
        return self.config.get("n_positions") or 512

    def task(self) -> dict[str, Any]:
        return dict((self.config.get("task_specific_params") or {}).get("summarization", {}))

    def saved_config(self, prefix: str) -> dict[str, Any]:
        task = {"task_specific_params": {"summarization": {"prefix": prefix}}}
        tied = {"tie_word_embeddings": self.config["scale_decoder_outputs"]}  # which is how transformers 4 tells
        return super().saved_config(prefix) | task | tied
