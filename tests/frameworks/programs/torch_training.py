"""Data-parallel training, in which rank 0 calls torch.save."""

import sys

import torch
import training
from torch import distributed

distributed.init_process_group("gloo")
rank = distributed.get_rank()
state = torch.load(training.RESUME_FROM) if training.RESUME_FROM else {"step": 0, "total": 0}


def busy():
    distributed.barrier()
    if (crash := training.REPORTS / f"crash-{rank}").exists():
        crash.unlink()
        sys.exit(7)


for step in training.steps(state["step"], rank, busy):
    distributed.all_reduce(share := torch.tensor(10.0**rank))
    state = {"step": step, "total": state["total"] + step * share}
    if step % training.SAVE_EVERY == 0 and rank == 0:
        torch.save(state, training.SAVES / f"step-{step}")
        (training.SAVES / f"step-{step}.done").touch()
print(f"result {float(state['total'])}\n", end="")
distributed.destroy_process_group()
