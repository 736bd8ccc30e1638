"""Lightning on two nodes, which is told nothing of them but their number."""

import lightning
import torch
import training


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        training.begin(self.global_step + 1, self.global_rank, self.trainer.strategy.barrier)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class LocalCheckpoints(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step % training.SAVE_EVERY == 0:
            trainer.save_checkpoint(training.SAVES / f"step-{trainer.global_step}")
            (training.SAVES / f"step-{trainer.global_step}.done").touch()


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=1,
    num_nodes=2,
    strategy="ddp",
    barebones=True,
    max_steps=training.STEPS,
    callbacks=[LocalCheckpoints()],
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(99, 1)), ckpt_path=training.RESUME_FROM)
print("result", trainer.global_step)
