"""Fits a small network with DistributedDataParallel on CPUs, and resumes from its checkpoint when restarted."""

import argparse
import hashlib
import os
from pathlib import Path

import torch
import torch.distributed as dist

SAVE_EVERY = 50
CHECKPOINT = Path(os.environ["GATEWAY_JOB_CHECKPOINT_DIR"]) / "state.pt"


def batch(step):
    """Differs between ranks, and is the same after a restart."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(32, 8, generator=generator)
    return inputs, inputs.sum(dim=1, keepdim=True).sin()


def save(state):
    """A job may be stopped at any moment, so only a whole file takes the checkpoint's name."""
    partial = CHECKPOINT.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(CHECKPOINT)


def train(steps):
    rank = dist.get_rank()
    torch.manual_seed(rank)
    network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    done = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT, weights_only=True)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        print(f"rank {rank} resumes from step {done}")

    model = torch.nn.parallel.DistributedDataParallel(network)
    for step in range(done + 1, steps + 1):
        inputs, targets = batch(step)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % SAVE_EVERY == 0:
            save({"network": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            print(f"saved step {step}, loss {loss.item():.3f}")

    weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
    print(f"rank {rank} of {dist.get_world_size()} has weights {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    dist.init_process_group("gloo", init_method="env://")
    train(arguments.steps)
    dist.barrier()
    dist.destroy_process_group()
