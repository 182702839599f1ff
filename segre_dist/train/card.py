"""The card of a kept model: its data, settings and scores, and how to load it."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from segre_dist import __version__
from segre_dist.data.overlap import overlap_warnings
from segre_dist.model.folder import ModelFolder
from segre_dist.store.atomic import atomic_file
from segre_dist.store.records import digest
from segre_dist.train.stage import Stage

_FILE = "README.md"
_SCORES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeLsum": "ROUGE-Lsum", "words": "words"}


def _sealed(text: str) -> str:
    return f"{text}\n<!-- Written by segre-dist, which replaces it only while it is unedited: {digest(text)} -->\n"


def is_own_card(path: Path) -> bool:
    text = path.read_text("utf-8", "replace") if path.name == _FILE and path.is_file() else ""
    return text == _sealed(text[: text.rfind("\n<!--")])


def write_card(stage: Stage, test: dict[str, Any] | None) -> None:
    """It names no folder of the user's, since it may be published."""
    if (path := stage.folder.model / _FILE).exists() and not is_own_card(path):
        return
    model = ModelFolder.open(stage.folder.model)
    head: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": "summarization", "tags": ["segre-dist"]}
    if "/" in (base := stage.config.model.name) and not Path(base).expanduser().exists():
        head["base_model"] = base
    title = f"# A summarizer from {_named(base)}\n\nTrained with segre-dist {__version__}."
    sections = [title, _scores(stage, test), _loading(model, stage), _training(stage)]
    card = _sealed(f"---\n{yaml.safe_dump(head)}---\n\n" + "\n\n".join(filter(None, sections)) + "\n").encode()
    if not path.exists() or path.read_bytes() != card:
        with atomic_file(path) as partial:
            partial.write_bytes(card)


def _plain(text: str) -> str:
    """So that it stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]|#])", r"\\\1", html.escape(re.sub(r"\s+", " ", text), quote=False))


def _named(location: str) -> str:
    return _plain(Path(location).name if Path(location).expanduser().exists() else location)


def _scores(stage: Stage, test: dict[str, Any] | None) -> str:
    splits = {"validation": stage.folder.selection.read()["validation"], "test": test}
    rows = [
        f"| {name} | {found['documents']:,} | {' | '.join(f'{found[key]:.2f}' for key in _SCORES)} |"
        for name, found in splits.items()
        if found
    ]
    header = [f"| split | documents | {' | '.join(_SCORES.values())} |", "|---" * (2 + len(_SCORES)) + "|"]
    notes = overlap_warnings(stage.data.overlap())
    notes += [f"The test set's drafts are from {replace(stage.search, revisions=0)}."] * bool(test)
    return "\n".join(["## Scores\n", *header, *rows, *[""] * bool(notes), *notes]) if rows else ""


def _loading(model: ModelFolder, stage: Stage) -> str:
    code = 'from segre_dist import Summarizer\n\n[summary] = Summarizer.from_pretrained("FOLDER").summarize([document])'
    left_out = "".join(f"\n- {one}" for one in _left_out(model))
    stock = "`AutoModelForSeq2SeqLM` of `transformers` loads it too, and writes drafts."
    stock += f" It leaves out:\n{left_out}" * bool(left_out)
    adapter = "\n\nThe weights are merged. `adapter/` has the LoRA adapter for PEFT." * bool(stage.model.spec.lora)
    return f"## Use\n\n```python\n{code}\n```\n\n{stock}{adapter}"


def _left_out(model: ModelFolder) -> Iterator[str]:
    tokenizer, generation = model.tokenizer, model.generation
    notes = {
        f"The {generation.get('revisions')} revisions, by `{generation.get('reviser')}`.": generation.get("revisions"),
        "The second encoder, in `reviser.safetensors`.": model.spec.revises,
        "The pointer, in `pointer.safetensors`. Its texts will differ.": model.spec.pointer,
        f"The choice by minimum Bayes risk (`{generation.get('mbr')}`).": generation.get("mbr", "off") != "off",
        f"The truncation `{tokenizer.truncation}`.": tokenizer.truncation != "head",
        "Lower-casing the document.": tokenizer.lowercase,
        f'The prefix "{_plain(tokenizer.prefix)}" before the document.': tokenizer.prefix,
    }
    return (note for note, applies in notes.items() if applies)


def _training(stage: Stage) -> str:
    state, data = stage.folder.training.read(), stage.config.data
    stamp = state["weights_stamp"].items()
    settings = {
        key: x
        for key, x in stamp
        if " " not in key and x is not None and not key.endswith(("file", "wordnet", "_model"))
    }
    settings |= {"train.lr": state["lr"], "train.warmup": state["warmup"]}
    after = ", after an MLE stage" * bool(stage.config.for_mle())
    return (
        f"## Training\n\n{len(stage.data.train):,} documents of {_named(data.train)}{after}. This is update "
        f"{stage.folder.selection.read()['step']:,} of {state['step']:,}.\n\n```yaml\n{yaml.safe_dump(settings)}```"
    )
