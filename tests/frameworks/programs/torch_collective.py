import torch
from torch import distributed

distributed.init_process_group("gloo")
value = torch.tensor(10.0 ** distributed.get_rank())
distributed.all_reduce(value)
# One write, because the processes of a node share their output.
print(f"sum {value.item()}\n", end="")
distributed.destroy_process_group()
