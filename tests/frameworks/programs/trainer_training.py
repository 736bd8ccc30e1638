"""Hugging Face's Trainer, which finds its ranks through Accelerate."""

import torch
import training
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


class LocalCheckpoints(TrainerCallback):
    def on_save(self, args, state, control, **_):
        torch.distributed.barrier()
        (training.SAVES / f"checkpoint-{state.global_step}.done").touch()

    def on_step_begin(self, args, state, control, **_):
        training.begin(state.global_step + 1, args.process_index, torch.distributed.barrier)


arguments = TrainingArguments(
    str(training.SAVES), use_cpu=True, max_steps=training.STEPS, save_steps=training.SAVE_EVERY
)
data = [{"x": torch.ones(1)}] * 400
trainer = Trainer(Model(1, 1), arguments, train_dataset=data, callbacks=[LocalCheckpoints()])
trainer.train(resume_from_checkpoint=training.RESUME_FROM)
print("\nresult", trainer.state.global_step)
