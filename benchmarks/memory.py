"""Peak memory and time of one epoch of training, at 240,000 frames and at ten times that.

Give it a CarRacing dataset of at least that size; a folder that does not exist is filled first.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from gym_safety_predict import SafetyDataset, SafetyPredictor, collect
from gym_safety_predict.training.recipes import Training

SIZES = (240_000, 2_400_000)


def one_epoch(folder: str, frames: int) -> str:
    """Prepare and train on the dataset's first `frames` frames."""
    import torch

    from gym_safety_predict.training.model_training import train_model

    torch.set_num_threads(1)
    dataset, start = SafetyDataset(folder), time.process_time()
    count = int(np.searchsorted(np.cumsum([e.info.steps + 1 for e in dataset]), frames)) + 1
    dataset = dataset.select(range(count))
    training = Training(horizons=SafetyPredictor.load("carracing").horizons, epochs=1)
    train_model(dataset, training, device="cpu", progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    return (
        f"{frames:>9,} frames, {frames * 96 * 96 * 3 / 1e9:.1f} GB raw: "
        f"peak {peak:.0f} MB, {time.process_time() - start:.0f} CPU s"
    )


if __name__ == "__main__":
    (directory,) = sys.argv[1:]
    if not Path(directory).exists():
        collect(directory, "carracing", "carracing-dqn", 3000, workers=multiprocessing.cpu_count())
    for size in SIZES:  # A new process for each, since a peak never falls.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(one_epoch, directory, size).result(), flush=True)
