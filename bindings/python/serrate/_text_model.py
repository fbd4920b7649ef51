"""From texts to vectors or scores."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _hub, _native, _structs
from ._devices import CPU, current_context, default_device, device_name, parse_device
from ._dtypes import NAMES
from ._errors import FileError, InvalidArgumentError, UnsupportedError
from ._graph import Path
from ._interrupts import interruptibly
from ._options import c_text, count, dtype_code
from ._texts import encoded, listed, put_texts, reading, vector

# A long list goes to the library in blocks, so that its bytes are never all copied at once.
_BLOCK = 32768


class TokenVectors(NamedTuple):
    """A vector for each token. Text i has the rows from offsets[i] to offsets[i + 1]."""

    values: NDArray[np.float32]
    offsets: NDArray[np.int64]


def _split_pairs(items: Sequence[Any], first_index: int) -> tuple[Sequence[str], Sequence[str]]:
    for index, item in enumerate(items, first_index):
        if isinstance(item, str | bytes) or not isinstance(item, Sequence | np.ndarray) or len(item) != 2:
            raise InvalidArgumentError(f"texts[{index}] is {item!r:.80}; give all texts, or all pairs of two texts")
    return [item[0] for item in items], [item[1] for item in items]


def _options(prompt: str | None, prompt_name: str | None, truncate: bool) -> tuple[Any, list[bytes]]:
    """A call's struct, and what must outlive its use."""
    args = _structs.serrate_text_model_args()
    kept = []
    for name, text in (("prompt", prompt), ("prompt_name", prompt_name)):
        if text is not None:
            kept.append(encoded(name, text))
            setattr(args, name, vector(kept[-1]))
    if not truncate:
        args.refuse_long_texts = 1
    return args, kept


class TextModel:
    """A Hugging Face or sentence-transformers model, with its tokenizer and its pooling.

    Threads may share it, and their small calls are merged into batches. These arguments mean the same in each method:
        prompt: Text to put before each text. By default, the folder's default prompt if it has one.
        prompt_name: In place of `prompt`, the name of one of the folder's prompts.
        truncate: A text of more than `max_tokens` loses its end. With False it is an error.
    """

    device: str
    """Where it runs: "cpu" or "cuda:N"."""
    dtype: str
    """The type that it computes in. Results are always float32."""
    dimensions: int
    """The width of a text's vector."""
    max_tokens: int
    """The most tokens of a text or a pair, with its prompt and its special tokens."""
    labels: tuple[str, ...]
    """The names of the columns of `score`; empty if the model has no classification head."""
    _handle: Any

    def __init__(self) -> None:
        raise TypeError("make a TextModel with TextModel.load")

    @classmethod
    def load(
        cls,
        folder_or_hub_name: Path,
        device: object = None,
        *,
        dtype: object = None,
        max_tokens: int | None = None,
        batch_tokens: int | None = None,
        int8_linears: bool = False,
        fp8_linears: bool = False,
        revision: str | None = None,
    ) -> Self:
        """Reads a model's folder, which is not needed afterwards. The `options` in force now apply to every call.

        Args:
            folder_or_hub_name: A name that is no local path is fetched with huggingface_hub.
            device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
            dtype: "float32", "float16" or "bfloat16". By default, float32 on the CPU, and on a GPU the 16-bit type that
                suits the model.
            max_tokens: In place of the folder's limit.
            batch_tokens: The most tokens of a batch. Fewer take less memory.
            int8_linears: As for `Model`.
            fp8_linears: As for `Model`.
            revision: A branch, tag or commit on the hub.
        """
        name = c_text("folder_or_hub_name", folder_or_hub_name)
        options = _structs.serrate_text_model_options()
        options.dtype = dtype_code("dtype", dtype)
        options.int8_linears, options.fp8_linears = bool(int8_linears), bool(fp8_linears)
        options.max_tokens = 0 if max_tokens is None else count("max_tokens", max_tokens, 1)
        options.batch_tokens = 0 if batch_tokens is None else count("batch_tokens", batch_tokens, 1)
        number = default_device() if device is None else parse_device(device)

        def load(folder: str) -> Any:
            return _native.serrate_text_model_load(current_context(number), folder, options)

        model = cls.__new__(cls)
        if _hub.is_hub_name(folder_or_hub_name):
            folder = _hub.fetch(name, revision, _hub.NETWORK_FILES)
            try:
                model._handle = load(folder)
            except (FileError, UnsupportedError):
                # An ONNX file is as large as the weights, so it is fetched only for a model that needs it.
                model._handle = load(_hub.fetch(name, revision, _hub.ONNX_FILES))
        elif revision is not None:
            raise InvalidArgumentError(f"revision is {revision!r}, and {name!r} is no name on the hub")
        else:
            model._handle = load(name)
        weakref.finalize(model, _native.serrate_text_model_destroy, model._handle).atexit = False
        info = _structs.serrate_text_model_info()
        _native.serrate_text_model_describe(model._handle, info)
        model.device, model.dtype = device_name(number), NAMES[info.dtype]
        model.dimensions, model.max_tokens = info.dimensions, info.max_tokens
        model.labels = tuple(_native.serrate_text_model_label(model._handle, i) for i in range(info.labels))
        return model

    def embed(
        self,
        texts: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = True,
    ) -> NDArray[np.float32]:
        """A vector for each text, in their order: [texts, dimensions].

        Args:
            dimensions: Keeps only so many of each vector's first values, before the model normalises it.
        """
        args, _kept = _options(prompt, prompt_name, truncate)
        width = self.dimensions
        if dimensions is not None:
            args.dimensions = count("dimensions", dimensions, 1)
            width = min(width, args.dimensions)
        return self._rows(_native.serrate_text_model_embed, args, listed("texts", texts), width, are_pairs=False)

    def embed_tokens(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None, truncate: bool = True
    ) -> TokenVectors:
        """The network's last state of each token, special ones and the prompt's included."""
        args, _kept = _options(prompt, prompt_name, truncate)
        _texts = put_texts(args, "texts", listed("texts", texts))
        tokens = interruptibly(
            self.device, lambda cancel: _native.serrate_text_model_embed_tokens(self._handle, args, cancel)
        )
        with reading(tokens) as copy:
            return TokenVectors(copy(_native.SERRATE_TOKENS_VECTORS), copy(_native.SERRATE_TOKENS_OFFSETS))

    def score(
        self,
        texts_or_pairs: Iterable[str] | Iterable[Sequence[str]],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool = True,
    ) -> NDArray[np.float32]:
        """The logits of a classifier or a reranker: [count, labels]. No sigmoid or softmax is applied."""
        args, _kept = _options(prompt, prompt_name, truncate)
        items = listed("texts_or_pairs", texts_or_pairs)
        are_pairs = len(items) > 0 and not isinstance(items[0], str)
        return self._rows(_native.serrate_text_model_score, args, items, len(self.labels), are_pairs=are_pairs)

    def trim(self) -> None:
        """Gives back the working memory that is kept between calls. Calls that are under way keep theirs."""
        _native.serrate_text_model_trim(self._handle)

    def _rows(
        self, entry: Callable[..., None], args: Any, items: Sequence[Any], width: int, *, are_pairs: bool
    ) -> NDArray[np.float32]:
        result = np.empty((len(items), width), np.float32)
        address = _native.address_of(result)
        for first in range(0, len(items) or 1, _BLOCK):
            texts = items[first : first + _BLOCK]
            if are_pairs:
                texts, pairs = _split_pairs(texts, first)
                _pairs = put_texts(args, "pairs", pairs, first)
            _texts = put_texts(args, "texts", texts, first)
            args.first_index = first
            args.out = address + first * width * 4, _native.SERRATE_DTYPE_FLOAT32, CPU, (len(texts), width), (width, 1)
            interruptibly(self.device, lambda cancel: entry(self._handle, args, cancel))
        return result

    def __reduce__(self) -> str:
        raise TypeError("a TextModel cannot be copied or pickled; load it again in each process")

    def __repr__(self) -> str:
        return f"TextModel(dimensions={self.dimensions}, device={self.device!r}, dtype={self.dtype!r})"
