"""Splits one long causal sequence over several processes, and checks the result against a single process.

    torchrun --master-addr 127.0.0.1 --master-port 29500 --nproc-per-node 2 split_sequence.py

Each process holds one chunk of the tokens. Keys and values travel round a ring, and `merge_attention` joins what the
queries take from each chunk. It uses NCCL if every process has a GPU of its own, and otherwise Gloo on the CPU.
"""

import argparse
import os
import sys

import serrate
import torch
import torch.distributed as dist

HEADS, KV_HEADS, DIM = 8, 2, 64


def ring_attention(q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
    """Causal attention of this process's queries over the chunks up to its own. `kv` is [2, tokens, kv_heads, dim]."""
    rank, size = dist.get_rank(), dist.get_world_size()
    # The running result is kept in float32, so that it is rounded once however many chunks there are.
    out = torch.zeros_like(q, dtype=torch.float32)
    lse = torch.full((q.shape[1], q.shape[0]), -torch.inf, device=q.device)
    for step in range(size):
        arriving = torch.empty_like(kv)
        moves = [dist.P2POp(dist.isend, kv, (rank + 1) % size), dist.P2POp(dist.irecv, arriving, (rank - 1) % size)]
        transfers = dist.batch_isend_irecv(moves) if step + 1 < size else []
        if step <= rank:  # Otherwise the chunk at hand comes later in the sequence.
            part, part_lse = serrate.attention(q, kv[0], kv[1], causal=step == 0, return_lse=True)
            serrate.merge_attention(out, lse, part, part_lse, out=out, lse=lse)
        for transfer in transfers:
            transfer.wait()
        kv = arriving
    return out.to(q.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=2048, help="for each process")
    parser.add_argument(
        "--rendezvous", default="env://", help="how the processes find each other, such as file:///PATH"
    )
    arguments = parser.parse_args()
    if "WORLD_SIZE" not in os.environ:
        parser.error("start it with torchrun")
    tokens, rank, size = arguments.tokens, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", size))
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank))) if has_gpus else torch.device("cpu")
    dtype, tolerance = (torch.bfloat16, 1e-2) if has_gpus else (torch.float32, 1e-5)
    if has_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpus else "gloo", arguments.rendezvous, rank=rank, world_size=size)

    # Every process makes the whole sequence, but only for the check.
    torch.manual_seed(0)
    q = torch.randn(size * tokens, HEADS, DIM).to(device, dtype)
    kv = torch.randn(2, size * tokens, KV_HEADS, DIM).to(device, dtype)
    own = slice(rank * tokens, (rank + 1) * tokens)
    found = ring_attention(q[own], kv[:, own].contiguous()).float()
    wanted = serrate.attention(q, kv[0], kv[1], causal=True)[own].float()
    error = float((found - wanted).norm() / wanted.norm())
    print(f"process {rank} of {size}, {dist.get_backend()}: relative error {error:.1e}")
    dist.destroy_process_group()
    if not error <= tolerance:
        sys.exit(f"that is above {tolerance}")


if __name__ == "__main__":
    main()
