"""`ddp STORE STEPS` is a rank of PyTorch under mpiexec. Rank 0 prints JSON, as Braid's does."""

import json
import os
import statistics
import sys
import time

import torch
from torch import distributed

from tools.models.training import encoder

_LOSSES, _WARM_UP = 3, 2


def _train(store: str, steps: int) -> None:
    rank, ranks = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    model, batch = encoder.make()
    shard = [tensor.chunk(ranks)[rank] for tensor in batch.values()]
    # The default bucket would hold the whole model, and overlap nothing.
    replica = torch.nn.parallel.DistributedDataParallel(
        model, bucket_cap_mb=1, gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(replica.parameters(), fused=True)
    losses, ms = [], []
    for _ in range(_LOSSES + _WARM_UP + steps):
        distributed.barrier()
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = replica(*shard)
        loss.backward()
        optimizer.step()
        ms.append(1000 * (time.perf_counter() - start))
        total = loss.detach() / ranks
        distributed.all_reduce(total)
        losses.append(float(total))
    if rank == 0:
        print(json.dumps({"losses": losses[:_LOSSES], "step_ms": statistics.median(ms[-steps:])}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    _train(sys.argv[1], int(sys.argv[2]))
