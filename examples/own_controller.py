"""Fit the zoo predictor to a controller of your own, without retraining. Needs `[train]`."""

import argparse

import numpy as np

from gym_safety_predict import Rollouts, SafetyPredictor, evaluate, score_rollouts


class TowardsTheRoad:
    """Steers to the side of the picture that has less grass."""

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Choose steer, gas and brake."""
        green = frame[50:66, :, 1].mean(axis=0)
        steer = (green[36:48].mean() - green[48:60].mean()) / 100
        return np.array([np.clip(steer, -1, 1), 0.03, 0], np.float32)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=400, help="more give tighter intervals")
episodes = parser.parse_args().episodes

general = SafetyPredictor.load("carracing")
mine = {"towards-the-road": TowardsTheRoad()}
own = general.calibrate(score_rollouts(general, Rollouts("carracing", mine, episodes, seed=1)))
own.save("my-carracing", overwrite=True)

fresh = score_rollouts(general, Rollouts("carracing", mine, episodes // 2, seed=2))
for name, predictor in {"zoo": general, "recalibrated": own}.items():
    result = evaluate(predictor, fresh).head("throughout", 100).overall
    error = result.everything.chance["ece"].value
    print(f"{name}: calibration error {error:.3f}, half-width {result.half_width:.3f}")
