"""FSDP, with batches that depend only on the step and the rank. Each rank saves its shards."""

import torch
import training
from torch import distributed
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
model = fully_shard(torch.nn.Linear(8, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"weights": weights, "moments": moments, "step": step}


state = state_at(0)
if training.RESUME_FROM:
    checkpoint.load(state, checkpoint_id=training.RESUME_FROM)
    set_state_dict(
        model, optimizer, model_state_dict=state["weights"], optim_state_dict=state["moments"]
    )

for step in training.steps(state["step"], rank, distributed.barrier):
    batch = torch.randn(16, 8, generator=torch.Generator().manual_seed(step * 100 + rank))
    (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % training.SAVE_EVERY == 0:
        checkpoint.save(state_at(step), checkpoint_id=training.SAVES / f"step-{step}")
        (training.SAVES / f"step-{step}.done").touch()
print("result", model.weight.full_tensor().flatten().tolist())
distributed.destroy_process_group()
