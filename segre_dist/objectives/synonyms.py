"""The WordNet synonyms of a reference's words, as token ids (the paper's Table 6)."""

import io
import re
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from segre_dist.config.objectives import SegreConfig
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives.base import Note, Sample, Values
from segre_dist.store.records import content_of

_WORD = re.compile(r"[a-z]{3,}")  # shorter ones are mostly function words, which WordNet knows as inch or helium
_LEXICOGRAPHER_FILES = 45


@cache
def open_wordnet(folder: str | None) -> Any:
    """NLTK's own download, or a folder of WordNet's database files."""
    import nltk  # slow to import
    from nltk.corpus.reader import WordNetCorpusReader

    class Reader(WordNetCorpusReader):
        """Needs neither the list of lexicographer files, which Debian leaves out, nor a second WordNet to map to."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{number} file{number} 0\n" for number in range(_LEXICOGRAPHER_FILES)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            return None

    try:
        root = str(Path(folder).expanduser().resolve()) if folder else nltk.data.find("corpora/wordnet.zip/wordnet/")
        if folder:
            nltk.data.path.append(root)  # NLTK reads only below these
        with warnings.catch_warnings(action="ignore"):  # that there are no other languages
            return Reader(root, None)
    except (LookupError, OSError):
        raise UserError(
            f"There is no WordNet in {folder or 'nltk_data'}. Run `segre fetch` with the same settings, or set "
            "objective.wordnet to a folder of its files, such as /usr/share/wordnet from Debian's wordnet-base."
        ) from None


class Synonyms(Note):
    """Only those that are one token. The pieces of a longer one would reward other words too."""

    name = "synonyms"

    def __init__(self, config: SegreConfig, start: ModelFolder, device: torch.device) -> None:
        self._wordnet, self._tokenizer = open_wordnet(config.wordnet), start.tokenizer
        self._known: dict[str, list[int]] = {}

    @classmethod
    def depends_on(cls, config: SegreConfig) -> object:
        return config.wordnet, *content_of(config.wordnet)

    @classmethod
    def fetch(cls, config: SegreConfig, download: bool) -> None:
        import nltk

        if download and config.wordnet is None and not nltk.download("wordnet", quiet=True):
            raise UserError("NLTK cannot download WordNet. Set objective.wordnet to a folder of its files.")
        open_wordnet(config.wordnet)

    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        found = ({id for word in _WORD.findall(one.reference.lower()) for id in self._ids(word)} for one in samples)
        return [np.array(sorted(ids), np.float32) for ids in found]

    def _ids(self, word: str) -> list[int]:
        if word not in self._known:
            names = {name for synset in self._wordnet.synsets(word) for name in synset.lemma_names()}
            self._known[word] = self._tokenizer.whole_words(sorted(names))
        return self._known[word]
