"""Fits y = 3x. Nothing here knows of nodes or ranks."""

import sys

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(x), 3 * x)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.5)


model = Line()
trainer = lightning.Trainer(max_epochs=5, barebones=True)
trainer.fit(model, torch.utils.data.DataLoader(torch.linspace(-1, 1, 256).reshape(-1, 1), batch_size=8))
sys.stdout.write(f"rank {trainer.global_rank} of {trainer.world_size} has the slope {model.layer.weight.item():.2f}\n")
