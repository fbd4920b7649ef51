"""From texts to packed token ids."""

import itertools
import operator
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _native, _structs
from ._devices import CPU, current_context
from ._errors import InvalidArgumentError
from ._graph import Path
from ._options import c_text

_BYTES, _OFFSETS = _native.SERRATE_DTYPE_UINT8, _native.SERRATE_DTYPE_INT64
_FIELDS = {"texts": _BYTES, "text_offsets": _OFFSETS, "pairs": _BYTES, "pair_offsets": _OFFSETS}


class Tokens(NamedTuple):
    """The tokens of a batch. Text i has those from offsets[i] to offsets[i + 1]."""

    ids: NDArray[np.int32]
    type_ids: NDArray[np.int32]
    offsets: NDArray[np.int64]


def _encoded(name: str, index: int, text: object) -> bytes:
    if not isinstance(text, str):
        raise InvalidArgumentError(f"{name}[{index}] is a {type(text).__name__}; it must be a str")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name}[{index}] holds half of a surrogate pair, at {error.start}") from None


def _pack(name: str, texts: Iterable[str]) -> list[NDArray[Any]]:
    """The bytes of the texts, end to end, and their offsets."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InvalidArgumentError(f"{name} is a {type(texts).__name__}; it must be a list of texts")
    listed = list(texts)
    try:
        encoded = list(map(str.encode, listed))
    except (TypeError, UnicodeEncodeError):
        encoded = [_encoded(name, index, text) for index, text in enumerate(listed)]
    offsets = np.fromiter(itertools.accumulate(map(len, encoded), initial=0), np.int64, len(encoded) + 1)
    return [np.frombuffer(b"".join(encoded), np.uint8), offsets]


def _copy(context: Any, tokens: Any, part: int, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    address, _, _, shape, _ = _native.serrate_tokens_describe(tokens, part)
    array = np.empty(shape, dtype)
    _native.serrate_copy_to_host(context, array.ctypes.data, address, array.nbytes, 0)
    return array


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
            contents = np.frombuffer(tokenizer_json, np.uint8)
            tokenizer._handle = _native.serrate_tokenizer_parse(contents.ctypes.data, contents.size)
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
        if max_tokens is not None:
            if not hasattr(max_tokens, "__index__") or not 0 < max_tokens < 2**63:
                raise InvalidArgumentError(f"max_tokens is {max_tokens!r}; it must be a count above 0, or None")
            args.max_tokens = operator.index(max_tokens)
        arrays = _pack("texts", texts) + ([] if pairs is None else _pack("pairs", pairs))
        for (field, dtype), array in zip(_FIELDS.items(), arrays, strict=False):
            setattr(args, field, (array.ctypes.data, dtype, CPU, array.shape, (1,)))
        context = current_context(CPU)
        tokens = _native.serrate_tokenizer_encode(context, self._handle, args)
        try:
            return Tokens(
                _copy(context, tokens, _native.SERRATE_TOKENS_IDS, np.int32),
                _copy(context, tokens, _native.SERRATE_TOKENS_TYPE_IDS, np.int32),
                _copy(context, tokens, _native.SERRATE_TOKENS_OFFSETS, np.int64),
            )
        finally:
            _native.serrate_tokens_destroy(tokens)

    def __reduce__(self) -> str:
        raise TypeError("a Tokenizer cannot be copied or pickled; load it again where it is needed")
