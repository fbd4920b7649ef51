"""Trains a small HSTU ranker on generated histories, twice: packed with serrate, and padded with stock PyTorch.

Needs torch. It prints both loss curves. Each user clicks mostly on items of one genre, and the model learns to say
which candidates are of that genre. A sequence is one contextual token, the clicks, and then the candidates.
"""

import argparse
import dataclasses
from collections.abc import Callable, Iterator

import serrate.torch as st
import torch
from torch import Tensor, nn
from torch.nn import functional

GENRES, ITEMS, COUNTRIES = 4, 40, 5  # An item's genre is its id modulo GENRES.
WIDTH, HEADS, LAYERS = 64, 2, 2
MOST_CLICKS, CANDIDATES = 60, 6
LONGEST = 1 + MOST_CLICKS + CANDIDATES
BUCKETS = 64


@dataclasses.dataclass
class Batch:
    """Times are in seconds before the request, which the contextual token and the candidates have as theirs."""

    countries: Tensor  # [users]
    clicks: Tensor  # [all clicks], end to end
    times: Tensor  # [all clicks]
    lengths: Tensor  # [users]
    candidates: Tensor  # [users, CANDIDATES]
    labels: Tensor  # [users, CANDIDATES]


def generate(users: int, device: str) -> Batch:
    """Most histories are short, and a few are empty."""
    lengths = (torch.rand(users) ** 2 * MOST_CLICKS).long()
    tastes = torch.randint(GENRES, (users,))
    clicks = torch.randint(ITEMS, (int(lengths.sum()),))
    liked = clicks - clicks % GENRES + tastes.repeat_interleave(lengths)
    clicks = torch.where(torch.rand(len(clicks)) < 0.8, liked, clicks)
    times = torch.cat([-torch.randint(1, 20_000, (length,)).cumsum(0).flip(0) for length in lengths.tolist()])
    candidates = torch.randint(ITEMS, (users, CANDIDATES))
    labels = (candidates % GENRES == tastes[:, None]).float()
    fields = (torch.randint(COUNTRIES, (users,)), clicks, times, lengths, candidates, labels)
    return Batch(*(field.to(device) for field in fields))


class Layer(nn.Module):  # type: ignore[misc]
    """One HSTU layer. Only its attention depends on how the tokens are stored."""

    def __init__(self) -> None:
        super().__init__()
        self.uvqk, self.out = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.position_bias = nn.Parameter(0.02 * torch.randn(2 * LONGEST - 1))
        self.time_bias = nn.Parameter(0.02 * torch.randn(BUCKETS))

    def forward(self, x: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        """Takes [..., WIDTH]."""
        u, *vqk = functional.silu(self.uvqk(functional.layer_norm(x, (WIDTH,)))).chunk(4, -1)
        v, q, k = (rows.unflatten(-1, (HEADS, -1)) for rows in vqk)
        mixed = attend(q, k, v, position_bias=self.position_bias, time_bias=self.time_bias).flatten(-2)
        return x + self.out(u * functional.layer_norm(mixed, (WIDTH,)))


class Ranker(nn.Module):  # type: ignore[misc]
    """Both methods give a logit for each candidate, [users, CANDIDATES]."""

    def __init__(self) -> None:
        super().__init__()
        self.items, self.countries = nn.Embedding(ITEMS, WIDTH), nn.Embedding(COUNTRIES, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.score = nn.Linear(WIDTH, 1)

    def packed(self, batch: Batch) -> Tensor:
        """No row is padding, and no length is read on the host."""
        click_offsets = st.lengths_to_offsets(batch.lengths)
        one_each = torch.arange(len(click_offsets), device=click_offsets.device)
        candidate_offsets = one_each * CANDIDATES

        def join(contexts: Tensor, clicks: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
            known = st.jagged_concat(contexts, one_each, clicks, click_offsets)
            return st.jagged_concat(*known, candidates.flatten(0, 1), candidate_offsets)

        x, offsets = join(self.countries(batch.countries), self.items(batch.clicks), self.items(batch.candidates))
        times, _ = join(torch.zeros_like(batch.countries), batch.times, torch.zeros_like(batch.candidates))
        options = {
            "scale": 1 / LONGEST,
            "contexts": 1,
            "targets": CANDIDATES,
            "timestamps": times,
            "q_timestamps": times,
        }
        for layer in self.layers:
            x = layer(x, lambda q, k, v, **biases: st.hstu_attention(q, k, v, offsets, **options, **biases))
        count = batch.candidates.numel()
        _, scored = st.jagged_split(
            x, offsets - candidate_offsets, candidate_offsets, x_total=len(x) - count, y_total=count
        )
        return self.score(scored).view(-1, CANDIDATES)

    def padded(self, batch: Batch) -> Tensor:
        """Every sequence has LONGEST rows, and the mask and both biases are squares."""
        places = torch.arange(LONGEST, device=batch.lengths.device)
        first_target = 1 + batch.lengths[:, None]
        is_click = (places > 0) & (places < first_target)
        is_target = (places >= first_target) & (places < first_target + CANDIDATES)
        ids, times = torch.zeros_like(is_click, dtype=torch.long), torch.zeros_like(is_click, dtype=torch.long)
        ids[is_click], ids[is_target], times[is_click] = batch.clicks, batch.candidates.flatten(), batch.times
        x = torch.cat([self.countries(batch.countries)[:, None], self.items(ids[:, 1:])], 1)

        i, j = places[:, None], places
        visible = (i == j) | ((j < first_target[:, None]) & ((j < i) | (i == 0)))
        distances = (times[:, :, None] - times[:, None]).abs().clamp(min=1)
        buckets = (distances.double().log() / 0.301).long().clamp(max=BUCKETS - 1)

        def attend(q: Tensor, k: Tensor, v: Tensor, position_bias: Tensor, time_bias: Tensor) -> Tensor:
            bias = position_bias[j - i + LONGEST - 1] + time_bias[buckets]
            scores = (torch.einsum("bihd,bjhd->bhij", q, k) + bias[:, None]) / q.shape[-1] ** 0.5
            return torch.einsum("bhij,bjhd->bihd", functional.silu(scores) * visible[:, None] / LONGEST, v)

        for layer in self.layers:
            x = layer(x, attend)
        return self.score(x[is_target]).view(-1, CANDIDATES)


def train(forward: Callable[[Ranker, Batch], Tensor], batches: list[Batch], device: str) -> Iterator[float]:
    """The loss of each step, from the same first weights every time."""
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        model = Ranker().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for batch in batches:
        loss = functional.binary_cross_entropy_with_logits(forward(model, batch), batch.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> None:
    """Prints a line for each step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--users", type=int, default=32, help="in each batch")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if options.steps < 1 or options.users < 1:
        parser.error("--steps and --users must be at least 1")
    torch.manual_seed(0)
    batches = [generate(options.users, options.device) for _ in range(options.steps)]
    curves = (train(forward, batches, options.device) for forward in (Ranker.packed, Ranker.padded))
    print("step   packed   padded")
    for step, (packed, padded) in enumerate(zip(*curves, strict=True), 1):
        print(f"{step:4} {packed:8.5f} {padded:8.5f}")


if __name__ == "__main__":
    main()
