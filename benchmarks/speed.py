"""Side-by-side timings, printed as ratios. Name sections to run only those.

Everything but the worker scaling is CPU time on one core.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYGAME_HIDE_SUPPORT_PROMPT="1")

import sys

from speed_of_data import collection, simulator, workers
from speed_of_fitting import calibration, five_models, training
from speed_of_prediction import acting, cart_pole, start_up, vector_envs, wrapper
from timing import SCRATCH

SECTIONS = (
    simulator,
    collection,
    workers,
    wrapper,
    acting,
    vector_envs,
    cart_pole,
    start_up,
    training,
    five_models,
    calibration,
)

if __name__ == "__main__":
    with SCRATCH:
        by_name = {section.__name__: section for section in SECTIONS}
        for chosen in [by_name[name] for name in sys.argv[1:] or by_name]:
            chosen()
