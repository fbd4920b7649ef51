"""From texts to packed token ids."""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _native, _structs
from ._devices import CPU, current_context
from ._graph import Path
from ._options import c_text, count
from ._texts import listed, put_texts, reading


class Tokens(NamedTuple):
    """The tokens of a batch. Text i has those from offsets[i] to offsets[i + 1]."""

    ids: NDArray[np.int32]
    type_ids: NDArray[np.int32]
    offsets: NDArray[np.int64]


class Tokenizer:
    """A WordPiece, Unigram or BPE tokenizer, whose ids are those of the `tokenizers` package. Threads may share it."""

    _handle: Any

    def __init__(self) -> None:
        raise TypeError("make a Tokenizer with Tokenizer.load")

    @classmethod
    def load(cls, tokenizer_json: Path | bytes) -> Self:
        """Reads a tokenizer.json or, given bytes, its contents. The truncation and padding that it sets are ignored."""
        tokenizer = cls.__new__(cls)
        if isinstance(tokenizer_json, bytes):
            tokenizer._handle = _native.serrate_tokenizer_parse(_native.address_of(tokenizer_json), len(tokenizer_json))
        else:
            tokenizer._handle = _native.serrate_tokenizer_load(c_text("tokenizer_json", tokenizer_json))
        weakref.finalize(tokenizer, _native.serrate_tokenizer_destroy, tokenizer._handle).atexit = False
        return tokenizer

    def encode(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None, *, max_tokens: int | None = None
    ) -> Tokens:
        """Tokenizes each text and adds its special tokens, on the threads that `options` allows.

        Args:
            texts: Each may have 16 MiB in UTF-8.
            pairs: A second text for each, as a reranker takes.
            max_tokens: The most tokens of a text or a pair, with its special tokens. A text loses its end; of a pair,
                the longer text does first.
        """
        args = _structs.serrate_tokenizer_encode_args()
        args.max_tokens = 0 if max_tokens is None else count("max_tokens", max_tokens, 1)
        _kept = [put_texts(args, "texts", listed("texts", texts))]
        if pairs is not None:
            _kept.append(put_texts(args, "pairs", listed("pairs", pairs)))
        with reading(_native.serrate_tokenizer_encode(current_context(CPU), self._handle, args)) as copy:
            parts = _native.SERRATE_TOKENS_IDS, _native.SERRATE_TOKENS_TYPE_IDS, _native.SERRATE_TOKENS_OFFSETS
            return Tokens(*map(copy, parts))

    def __reduce__(self) -> str:
        raise TypeError("a Tokenizer cannot be copied or pickled; load it again where it is needed")
