"""The paper's equations, one text at a time, on stock `transformers` modules in fp64. Slow, and shares no code with
the package."""

import copy

import torch
from rapidfuzz.distance import Levenshtein
from transformers.models.bart.modeling_bart import BartDecoderLayer

SPECIAL = {0, 1, 2, 3}


class LiteralModel(torch.nn.Module):
    def __init__(self, bart, weights):
        """`weights` has the package's names, and replaces all of `bart`'s."""
        super().__init__()
        self.bart = copy.deepcopy(bart)
        config = copy.deepcopy(self.bart.config)
        config.decoder_ffn_dim = config.encoder_ffn_dim
        self.second = torch.nn.ModuleList(BartDecoderLayer(config, index) for index in range(config.encoder_layers))
        for layer, first in zip(self.second, self.bart.model.encoder.layers, strict=True):
            layer.self_attn = copy.deepcopy(first.self_attn)  # no causal mask
        self.double().eval()
        with torch.no_grad():
            for name, parameter in self.by_name().items():
                parameter.copy_(weights[name])

    def by_name(self):
        named = {name.replace("shared.weight", "shared"): x for name, x in self.bart.model.named_parameters()}
        return named | {f"reviser.layers.{name}": x for name, x in self.second.named_parameters()}

    def e1(self, source):
        return self.bart.model.encoder(torch.tensor([source])).last_hidden_state

    def e2(self, encoded, text):
        encoder, ids = self.bart.model.encoder, torch.tensor([text])
        x = encoder.layernorm_embedding(encoder.embed_tokens(ids) + encoder.embed_positions.weight[2 : 2 + len(text)])
        for layer in self.second:
            x = layer(x, encoder_hidden_states=encoded)
        return x

    def memory(self, source, draft, revision_memory):
        """Eq. 4."""
        encoded = self.e1(source)
        if draft is None:
            return encoded
        revised = self.e2(encoded, draft)
        return revised if revision_memory == "draft" else torch.cat([encoded, revised], 1)

    def log_probabilities(self, memory, text):
        """For each token of `text`, over the whole vocabulary."""
        inputs = torch.tensor([[2, *text[:-1]]])
        return self.bart(encoder_outputs=(memory,), decoder_input_ids=inputs).logits[0].log_softmax(-1)

    def relation(self, source, text):
        """Eq. 11."""
        return self.e2(self.e1(source), text)[0].mean(0)


def words(text):
    return [token for token in text or [] if token not in SPECIAL]


def lexical_reward(kind, candidate, draft, reference):
    if kind == "new_tokens":  # Eq. 7
        wanted = set(words(reference))
        return len((set(words(candidate)) - set(words(draft))) & wanted) / len(wanted)

    def f1(text):
        hits = sum(min(words(text).count(token), words(reference).count(token)) for token in set(words(text)))
        precision, recall = hits / max(len(words(text)), 1), hits / len(words(reference))
        return 2 * precision * recall / (precision + recall) if hits else 0.0

    return f1(candidate) - f1(draft)


def edit_reward(candidate, draft, reference):
    def distance(text):  # Eq. 15
        return Levenshtein.normalized_distance(words(text), words(reference))

    return distance(draft) - distance(candidate)


@torch.no_grad()
def semantic_reward(momentum, source, candidate, draft, reference):
    def quality(text):  # Eq. 5 as Eq. 13
        return -torch.dist(momentum.relation(source, reference), momentum.relation(source, text))

    return quality(candidate) - (0 if draft is None else quality(draft))  # Eq. 6


def literal_pool_loss(model, momentum, document, previous, candidates, config, revision_memory):
    source, reference, scores, rewards = document["source"], document["reference"], [], []
    for candidate, cut in candidates:
        logp = model.log_probabilities(model.memory(source, previous, revision_memory), candidate)
        free = range(1, len(candidate) - cut)  # the first token is forced, and so is the last at the length limit
        scores.append(config.scale * sum(logp[t, candidate[t]] for t in free) / len(free) ** config.alpha)
        semantic = semantic_reward(momentum, source, candidate, previous, reference)
        lexical = lexical_reward(config.lexical_reward, candidate, previous, reference)
        mixed = config.semantic_share * semantic + (1 - config.semantic_share) * lexical  # Eq. 8
        rewards.append(mixed + config.edit_weight * edit_reward(candidate, previous, reference))
    if config.name == "segre_rank":
        ranked = [scores[place] for place in sorted(range(len(scores)), key=lambda place: -rewards[place])]
        pairs = [(i, j) for j in range(len(ranked)) for i in range(j)]
        return sum((ranked[j] - ranked[i] + (j - i) * config.margin).relu() / (len(ranked) - j + i) for i, j in pairs)
    total = sum(score.exp() for score in scores)
    return -sum(reward * score.exp() / total for reward, score in zip(rewards, scores, strict=True))  # Eq. 9, 10


def literal_loss(model, momentum, documents, config, revision_memory):
    """Each document has a source, a reference, a draft, and `pools`: a draft or None, and its (tokens, cut)."""
    expected, nll, count = 0, 0, 0
    for document in documents:
        source, reference = document["source"], document["reference"]
        for pool in document["pools"]:
            expected += literal_pool_loss(model, momentum, document, *pool, config, revision_memory)
        for draft in (None, document["draft"]):
            logp = model.log_probabilities(model.memory(source, draft, revision_memory), reference)
            for t in range(1, len(reference)):  # Eq. 2
                nll -= (
                    (1 - config.label_smoothing) * logp[t, reference[t]] + config.label_smoothing * logp[t].mean()
                ) / 2
        count += len(reference) - 1 if config.nll_reduction == "mean" else 1
    return config.er_weight * expected / len(documents) + config.nll_weight * nll / count  # Eq. 14


def move_average(momentum, model, mu):
    """Eq. 12."""
    with torch.no_grad():
        for zeta, theta in zip(momentum.parameters(), model.parameters(), strict=True):
            zeta.copy_(mu * zeta + (1 - mu) * theta)
