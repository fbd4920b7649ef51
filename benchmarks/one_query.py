"""One BERT-base query at a time on a GPU, from host memory to host memory and waited for, with varied lengths."""

import time

import numpy as np
import serrate

from .families.encoder import INPUTS, exported
from .frame import workloads

_BANDS = ((16, 16), (4, 16), (17, 32), (33, 64), (65, 128), (17, 128))
_CALLS = 2000


def _microseconds(model: serrate.Model, length: int) -> float:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    inputs = dict(zip(INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
    start = time.perf_counter()
    model.run(inputs)
    return (time.perf_counter() - start) * 1e6


def main() -> None:
    if len(serrate.devices()) < 2:
        return
    (case,) = workloads("encoder", ("bert-base-one-query",))
    model = serrate.Model.load(exported(case), "cuda", dtype="bfloat16", zero_padding=True)
    print(f"One BERT-base query on {serrate.device_info('cuda').name}, in microseconds")
    for least, most in _BANDS:
        lengths = np.random.default_rng(0).integers(least, most + 1, 2 * _CALLS)
        times = [_microseconds(model, int(length)) for length in lengths][_CALLS:]
        print(
            f"{least} to {most} tokens: median {np.median(times):.0f}, 99th percentile {np.percentile(times, 99):.0f}"
        )


if __name__ == "__main__":
    main()
