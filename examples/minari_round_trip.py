"""Export a dataset to Minari, and import it again. Needs `[minari]`."""

import os
from pathlib import Path

import numpy as np

from gym_safety_predict import collect
from gym_safety_predict.minari import export_dataset, import_dataset

# Else the store is in the home folder. Minari fails on a relative path.
os.environ.setdefault("MINARI_DATASETS_PATH", str(Path("minari-store").absolute()))

dataset = collect("pole-episodes", "cartpole", "cartpole-dqn-learner", episodes=5)
export_dataset(dataset, "cartpole/learner-v0")
again = import_dataset("cartpole/learner-v0", "imported-episodes")
print(
    "identical frames:", all(np.array_equal(dataset.frames(i), again.frames(i)) for i in range(5))
)
