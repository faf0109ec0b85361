"""Prediction, recording, costs and the fallback for Stable-Baselines3's `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from gym_safety_predict import files, records
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.sb3 import arrivals as reading
from gym_safety_predict.wrappers.batched import Arrival, BatchPredictor
from gym_safety_predict.wrappers.batched_fallback import BatchHandover
from gym_safety_predict.wrappers.cost import Cost
from gym_safety_predict.wrappers.fallback import HOLD, Fallback
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import Safety


class _Following(VecEnvWrapper):
    """Works out which observations follow from an action, and which start an episode."""

    def reset(self) -> Any:
        """Reset every env."""
        seeds = list(self.unwrapped._seeds)
        observations = self.venv.reset()
        starts = reading.starts(self.venv, observations, range(self.num_envs))
        self._arrive([each._replace(seed=seeds[each.env]) for each in starts], [])
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Note the actions, before anyone can overwrite them."""
        self._taken = np.asarray(actions).copy()
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        """Finish the step."""
        observations, rewards, dones, infos = result = self.venv.step_wait()
        self._arrive(reading.after_step(self.venv, self._taken, *result), infos)
        return observations, rewards, dones, infos

    def _arrive(self, arrivals: list[Arrival], infos: list[dict[str, Any]]) -> None:
        raise NotImplementedError


class VecSafetyPrediction(_Following):
    """The single-env wrapper's keys in each env's info, from one model call a step.

    At `done` the info holds the old episode's last prediction. A new episode's first one is in
    `reset_infos`, as Stable-Baselines3 has it.

    Args:
        venv: A `VecEnv`. Its frames may be stacked or transposed, but not normalised.
        predictor: A zoo name, a folder or a `SafetyPredictor`.
        frames: The key of the frames in a Dict observation.
        safety: As for `VecSafetyDataset`, to test the intervals against outcomes.
        **options: The other keywords of the single-env wrapper.
    """

    def __init__(
        self,
        venv: VecEnv,
        predictor: SafetyPredictor | files.PathLike,
        *,
        frames: str | None = None,
        safety: Safety = None,
        **options: Any,
    ) -> None:
        reporter = Reporter(predictor, **options)
        reader = reading.reader_of(venv, frames, reporter.task)
        envs = getattr(venv.unwrapped, "envs", ())
        self.batch = BatchPredictor(reporter, reader, venv.num_envs, envs, safety)
        super().__init__(venv)

    @property
    def predictor(self) -> SafetyPredictor:
        """The predictor in use."""
        return self.batch.reporter.predictor

    def _arrive(self, arrivals: list[Arrival], infos: list[dict[str, Any]]) -> None:
        columns = self.batch.predict(arrivals)
        for arrival, row in zip(arrivals, zip(*columns.values(), strict=True), strict=True):
            values = dict(zip(columns, row, strict=True))
            if arrival.action is None:
                self.reset_infos[arrival.env] = arrival.info() | values
            else:
                infos[arrival.env].update(values)


class VecSafetyDataset(_Following):
    """Records every env's episodes. The arguments are those of `vector.SafetyDatasetWrapper`."""

    def __init__(
        self,
        venv: VecEnv,
        directory: files.PathLike,
        *,
        safety: Safety = None,
        controller: str | None = None,
        frames: str | None = None,
    ) -> None:
        self.batch = reading.recorder_of(venv, directory, safety, controller, frames)
        super().__init__(venv)

    def close(self) -> None:
        """Store the episodes under way, and close the envs."""
        try:
            self.batch.close()
        finally:
            super().close()

    def _arrive(self, arrivals: list[Arrival], infos: list[dict[str, Any]]) -> None:
        self.batch.record(arrivals)


class VecSafetyFallback(VecEnvWrapper):
    """`SafetyFallbackWrapper` for a `VecEnv`, outside a `VecSafetyPrediction`."""

    def __init__(
        self, venv: VecEnv, fallback: Fallback, *, hold: int = HOLD, prefix: str = "safety_"
    ) -> None:
        inner, followers = venv, []
        while isinstance(inner, VecEnvWrapper):
            if isinstance(inner, VecSafetyPrediction | VecSafetyDataset):
                followers.append(inner.batch)
            inner = inner.venv
        self.handover = BatchHandover(followers, fallback, hold, prefix, venv.action_space)
        super().__init__(venv)
        self._every = np.ones(self.num_envs, bool)

    def reset(self) -> Any:
        """Reset every env."""
        observations = self.venv.reset()
        self.handover.observe(observations, range(self.num_envs), self._every)
        self._note_starts(range(self.num_envs))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Start a step, with each env's fallback's action where the alarm is up."""
        actions, self._taken_over = self.handover.override(actions, self._every)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        """Finish the step."""
        observations, rewards, dones, infos = self.venv.step_wait()
        self.handover.observe(observations, range(self.num_envs), dones)
        for info, taken_over in zip(infos, self._taken_over, strict=True):
            info[self.handover.key] = taken_over
        self._note_starts(np.flatnonzero(dones))
        return observations, rewards, dones, infos

    def _note_starts(self, envs: Any) -> None:
        for env in envs:
            self.reset_infos[env] = self.venv.reset_infos[env] | {self.handover.key: np.float64(0)}


class VecSafetyCost(VecEnvWrapper):
    """`SafetyCostWrapper` for a `VecEnv`, with the same arguments."""

    def __init__(self, venv: VecEnv, penalty: float = 0.0, **options: Any) -> None:
        records.refuse_unknown(options, list(vars(Cost())))
        self._cost = Cost(penalty, **options)
        super().__init__(venv)

    def reset(self) -> Any:
        """Reset every env."""
        return self.venv.reset()

    def step_wait(self) -> Any:
        """Charge each env for the risk of its new observation."""
        observations, rewards, dones, infos = self.venv.step_wait()
        charges = np.array([self._cost.charge(info) for info in infos], np.float32)
        return observations, rewards - charges, dones, infos
