"""Runs the PyTorch example, and makes its rank 1 hang, then crash, and then fail for good on its node."""

import os
import socket
import sys
import threading
from pathlib import Path

import torch.distributed as dist
import train

usual_batch = train.batch


def happens_now(trouble):
    """Each comes once, whichever attempt gets that far."""
    is_new = not Path(trouble).exists()
    if is_new:
        Path(trouble).write_text(socket.gethostname())
    return is_new


def troubled_batch(step):
    if step == 70 and happens_now("hung"):
        threading.Event().wait()  # The line that hangs.
    if step == 120 and happens_now("crashed"):
        raise ValueError("the loss is NaN")
    if step == 170 and happens_now("bad-node"):
        sys.exit("CUDA error: uncorrectable ECC error encountered")
    return usual_batch(step)


if Path("bad-node").exists() and Path("bad-node").read_text() == socket.gethostname():
    sys.exit("CUDA error: uncorrectable ECC error encountered")
if os.environ["RANK"] == "1":
    train.batch = troubled_batch
dist.init_process_group("gloo", init_method="env://")
train.train(200)
dist.barrier()
dist.destroy_process_group()
