"""What generating text needs beside `attention`: KV caches, rotary embedding and the merging of partial results."""

from numbers import Real
from typing import Any, NamedTuple

from ._call import Array, ArrayT, operation
from ._errors import InvalidArgumentError

_ROTARY = operation("rotary")
_APPEND = operation("append_to_cache")
_MERGE = operation("merge_attention")


class Rotation(NamedTuple):
    """The tables of rotary embedding.

    At position p, pair n of a head, (a, b), becomes (a cos[p, n] - b sin[p, n], a sin[p, n] + b cos[p, n]).
    Channels from 2 * pairs on are left as they are.
    """

    cos: Array
    """[positions, pairs]; float32 or the type of what is rotated."""
    sin: Array
    interleaved: bool = False
    """Pair n is channels 2n and 2n + 1, and not n and n + pairs."""


class KVCache(NamedTuple):
    """One layer's keys and values, in arrays that the caller owns. serrate writes to them, and never copies them."""

    k: Array
    """[batch, capacity, kv_heads, dim], or [pages, page_size, kv_heads, dim]; of the keys' type, or float8_e4m3fn."""
    v: Array
    """The same for the values. In a latent cache it is a view of k's first columns, and v_scale is k_scale."""
    lengths: Array
    """[batch] integers: the keys that each sequence has."""
    page_table: Array | None = None
    """[batch, columns] integers: key j of sequence b is row j % page_size of page page_table[b, j // page_size]."""
    k_scale: Array | float | None = None
    """For an FP8 cache, which holds k / k_scale: a number, or [1] or [kv_heads] of float32. Defaults to 1."""
    v_scale: Array | float | None = None


def scale_input(name: str, scale: Array | None) -> Array | None:
    """The scale of FP8 values, with a number as a list."""
    if scale is None or not isinstance(scale, Real):
        return scale
    if not 2.0**-126 <= abs(float(scale)) < 2.0**127:
        raise InvalidArgumentError(f"{name} is {scale}; it must be finite and not zero, as a float32 too")
    return [float(scale)]


def cache_inputs(page_table: Array | None, k_scale: Array | None, v_scale: Array | None) -> dict[str, Array]:
    """The inputs that say how a cache is laid out and scaled."""
    k_scale, v_scale = scale_input("k_scale", k_scale), scale_input("v_scale", v_scale)
    # A latent cache needs one array for both.
    is_shared = isinstance(k_scale, list) and isinstance(v_scale, list) and k_scale == v_scale
    return {"page_table": page_table, "k_scale": k_scale, "v_scale": k_scale if is_shared else v_scale}


def append_inputs(cache: KVCache | None, rotation: Rotation | None) -> dict[str, Array]:
    """The arguments of a call that may append to a cache and may rotate."""
    for name, value, kind in (("cache", cache, KVCache), ("rotation", rotation, Rotation)):
        if value is not None and not isinstance(value, kind):
            raise InvalidArgumentError(f"{name} is a {type(value).__name__}; it must be a serrate.{kind.__name__}")
    inputs: dict[str, Array] = {}
    if rotation is not None:
        inputs |= {"cos": rotation.cos, "sin": rotation.sin, "interleaved": bool(rotation.interleaved)}
    if cache is not None:
        inputs |= {"cache_lengths": cache.lengths} | cache_inputs(cache.page_table, cache.k_scale, cache.v_scale)
    return inputs


def cache_outputs(cache: KVCache, new_lengths: Array | None) -> dict[str, Array]:
    """What an append writes to."""
    lengths = cache.lengths if new_lengths is None else new_lengths
    outputs = {"k_cache": cache.k, "v_cache": cache.v, "new_cache_lengths": lengths}
    for name, array in outputs.items():
        if array is None or isinstance(array, list | tuple):
            raise InvalidArgumentError(f"{name} is a {type(array).__name__}; it is written to, so it must be an array")
    return outputs


def rotary(
    x: ArrayT,
    rotation: Rotation,
    offsets: Array | None = None,
    *,
    lengths: Array | None = None,
    start_positions: Array | None = None,
    inverse: bool = False,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """Applies rotary embedding to each head.

    Args:
        x: [tokens, heads, dim] with offsets, or [batch, tokens, heads, dim] with lengths.
        rotation: The tables.
        offsets: As q_offsets of `attention`.
        lengths: As q_lengths of `attention`.
        start_positions: [batch] integers: the position of each sequence's first token. Defaults to 0.
        inverse: Rotates the other way, which is also the gradient.
        out: Where to write the result. It may be x.
        status: As in `attention`.

    Returns:
        An array like x, whose padding rows are zeros.
    """
    inputs = {"x": x, "offsets": offsets, "lengths": lengths, "start_positions": start_positions}
    options = {"inverse": bool(inverse), "status": status}
    return _ROTARY(inputs | append_inputs(None, rotation) | options, {"out": out})


def append_to_cache(
    k: Array,
    v: Array | None,
    cache: KVCache,
    offsets: Array | None = None,
    *,
    lengths: Array | None = None,
    rotation: Rotation | None = None,
    q: Array | None = None,
    q_out: Array | None = None,
    new_lengths: Array | None = None,
    status: Array | None = None,
) -> Any:
    """Writes each sequence's new keys and values after those that it has, and advances `cache.lengths`.

    An append past the capacity or the rotation's tables, or to a bad page, raises `FaultError` and writes nothing.

    Args:
        k: [tokens, kv_heads, dim] with offsets, or [batch, tokens, kv_heads, dim] with lengths.
        v: The same, with rows of value_dim. For a latent cache, None or a view of k's first columns.
        cache: Where they go.
        offsets: As q_offsets of `attention`.
        lengths: As q_lengths of `attention`.
        rotation: Rotates the keys on their way, each by its position in the cache.
        q: The new tokens' queries, to be rotated alike.
        q_out: Where to write them. It may be q.
        new_lengths: Receives the advanced lengths, and `cache.lengths` stays as it is, for the next layer.
        status: As in `attention`.

    Returns:
        The rotated queries, or None without q.
    """
    if cache is None:
        raise InvalidArgumentError("append_to_cache: cache is None; it must be a serrate.KVCache")
    arguments = {"k": k, "v": v, "q": q, "offsets": offsets, "lengths": lengths, "status": status}
    return _APPEND(arguments | append_inputs(cache, rotation), {"q_out": q_out} | cache_outputs(cache, new_lengths))[0]


def merge_attention(
    out_a: ArrayT, lse_a: Array, out_b: Array, lse_b: Array, *, out: Array | None = None, lse: Array | None = None
) -> tuple[ArrayT, ArrayT]:
    """Joins two results of `attention` for the same queries over different keys, by their log-sum-exps.

    A row whose log-sum-exp is -inf adds nothing. Give sinks to one of the parts only.

    Args:
        out_a: [tokens, heads, dim] or [batch, tokens, heads, dim].
        lse_a: float32; [heads, tokens] or [batch, heads, tokens].
        out_b: The other part. Its type may differ, so a running result can be kept in float32.
        lse_b: Its log-sum-exp.
        out: Where to write the result. It may be out_a.
        lse: Where to write the log-sum-exp. It may be lse_a.

    Returns:
        The result over all the keys, like out_a, and its log-sum-exp.
    """
    parts = {"out_a": out_a, "lse_a": lse_a, "out_b": out_b, "lse_b": lse_b}
    return _MERGE(parts, {"out": out, "lse": lse})
