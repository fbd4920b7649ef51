"""Pools each user's click history into a few interest vectors, without padding the histories.

Each learned query scores every item. A softmax within each history turns the scores into weights, and one product
sums the weighted items. With PyTorch or CuPy arrays on a GPU, the same three calls run there.
"""

import numpy as np
import serrate
from numpy.typing import NDArray


def pool(items: NDArray[np.float32], lengths: NDArray[np.int32], queries: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turns items [rows, dim] and queries [dim, interests] into [users, interests, dim]."""
    offsets = serrate.lengths_to_offsets(lengths)
    weights = serrate.jagged_softmax(items @ queries, offsets)
    return serrate.jagged_jagged_bmm(weights, items, offsets)


def main() -> None:
    random = np.random.default_rng(0)
    lengths = np.array([3, 0, 120, 17], np.int32)
    items = random.standard_normal((lengths.sum(), 16), np.float32)
    queries = random.standard_normal((16, 2), np.float32)
    for user, interests in enumerate(pool(items, lengths, queries)):
        norms = " ".join(f"{norm:.3f}" for norm in np.linalg.norm(interests, axis=1))
        print(f"user {user}: {lengths[user]:3} items, interest norms {norms}")


if __name__ == "__main__":
    main()
