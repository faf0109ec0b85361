"""Following episodes to their ends, and passing their outcomes to whoever learns from them."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from gym_safety_predict.data.labels import label_table, labels_of
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.audit import Audit, episode_gains
from gym_safety_predict.tasks import task_in
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.wrappers.outcomes import Entry, Outcome, episode_of
from gym_safety_predict.wrappers.recalibration import Recovery
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import Safety, is_custom

#: An episode is followed for this many steps at most, so that memory stays flat.
LONGEST_EPISODE = 10_000


def follows_by_default(reporter: Reporter, layers: Layers, safety: Safety, readable: bool) -> bool:
    """Whether the safety that the chances are of is known. A task's needs a `readable` env."""
    task, labeller = task_in(layers), layers.find(["SafetyLabelWrapper"])
    has_own = labeller is not None or (readable and task.name is not None and task is reporter.task)
    is_same = is_custom(layers, None) == reporter.calibration.custom_safety
    if safety is not None or (has_own and is_same):
        return True
    if reporter.recalibrate:
        raise SafetyPredictError(
            "recalibrate=True needs the true safety: pass safety=, or put a SafetyLabelWrapper "
            "underneath"
        )
    return False


@dataclass(eq=False)
class _Page:
    """One episode, from its start until its turn has come."""

    audit: Audit
    safe: list[bool] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    finished: bool = False
    result: tuple[Outcome, np.ndarray] | None = None


class Journal:
    """Follows each of `count` envs from its next reset on.

    Attributes:
        last: Each env's last finished episode.
    """

    def __init__(self, reporter: Reporter, count: int, layers: Layers, safety: Safety) -> None:
        self._reporter, self._time_limit, self.safety = reporter, layers.time_limit, safety
        self._env = reporter.env.model_copy(update={"custom_safety": is_custom(layers, safety)})
        longest = self._time_limit or reporter.calibration.longest_episode
        self._longest = min(longest, LONGEST_EPISODE)
        self._open: list[_Page | None] = [None] * count
        # Short episodes end first, and are the worse ones, so they wait for those begun earlier.
        self._queue: deque[_Page] = deque()
        self._recovery = (
            Recovery(alpha=reporter.calibration.alpha) if reporter.recalibrate else None
        )
        self.last: list[Outcome | None] = [None] * count

    def start(self, env: int) -> None:
        """Begin an episode. One that is under way counts as cut short."""
        self.finish(env, terminated=False)
        page = self._open[env] = _Page(self._reporter.trust.audit)
        self._queue.append(page)

    def add(self, env: int, safe: bool, entry: Entry) -> None:
        """Add an observation's true safety, and its prediction."""
        if page := self._open[env]:
            page.safe.append(safe)
            page.entries.append(entry)
            if len(page.safe) > LONGEST_EPISODE:
                self.finish(env, terminated=False)

    def finish(self, env: int, terminated: bool) -> None:
        """End the episode under way, if there is one."""
        page, self._open[env] = self._open[env], None
        if page is None:
            return
        if len(page.safe) > 1:
            page.result = self._result(page, terminated)
            self.last[env] = page.result[0]
        page.finished, page.entries = True, []
        while self._queue and self._queue[0].finished:
            self._pass_on(self._queue.popleft())

    def _result(self, page: _Page, terminated: bool) -> tuple[Outcome, np.ndarray]:
        reporter, episode = self._reporter, episode_of(page.safe, terminated, self._time_limit)
        scores, stacks, signatures, trusted, _ = zip(*page.entries, strict=True)
        values = np.array(stacks)
        labels = labels_of(episode, reporter.horizons[0], reporter.label)
        labels[: reporter.predictor.window - 1] = -1
        outcome = Outcome(
            self._env,
            episode,
            np.array(scores, np.float32),
            np.array([each for each in signatures if each is not None]),
            values[:, :, *reporter.head].copy(),
            labels,
            sum(trusted) / len(trusted),
            reporter.trigger.lead if reporter.trigger else None,
        )
        self._longest = max(self._longest, len(values))
        table = label_table(episode, reporter.predictor.horizons)
        return outcome, episode_gains(values[:, 1], values[:, 2], table, self._longest)

    def _pass_on(self, page: _Page) -> None:
        if page.result is None:
            return
        reporter, (outcome, gains) = self._reporter, page.result
        if page.audit is reporter.trust.audit:  # Else it began under another calibration.
            reporter.trust.weigh(gains)
        elif outcome.trusted_share < 0.5:
            return
        if self._recovery and (new := self._recovery.add(outcome, reporter.predictor)):
            reporter.use(new)
