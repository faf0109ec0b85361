"""An evaluation as rows of text, for the terminal and for the HTML page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gym_safety_predict.report.results import Estimate, Evaluation, Group, Head, Slice
from gym_safety_predict.storage import Quality

TITLES = {"brier": "Brier", "ece": "ECE", "mce": "MCE", "auc": "AUC", "f1": "F1", "fpr": "FPR"}
_MISSING = "-"


@dataclass(frozen=True)
class Table:
    """Cells that are ready to show."""

    header: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)

    def markdown(self) -> str:
        """The same table in Markdown."""
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float | None) -> str:
    """Three decimals, or a dash for what is undefined."""
    return _MISSING if value is None else f"{value:.3f}"


def with_error(estimate: Estimate | None) -> str:
    """A value, and half the width of its 95% interval."""
    if estimate is None:
        return _MISSING
    return f"{estimate.value:.3f} ±{(estimate.high - estimate.low) / 2:.3f}"


_SUMMARY = ["Brier", "baseline", "ECE", "F1", "FPR", "AUC", "AUC safe now", "half-width", "covered"]


def _summary_cells(results: Slice) -> list[str]:
    chance = results.everything.chance
    return [
        with_error(chance["brier"]),
        with_error(results.everything.baseline["brier"]),
        *(with_error(chance[metric]) for metric in ("ece", "f1", "fpr", "auc")),
        with_error(results.safe_now.chance["auc"] if results.safe_now else None),
        number(results.half_width),
        f"{sum(each.covered for each in results.bins)}/{len(results.bins)}",
    ]


def summary(evaluation: Evaluation) -> Table:
    """A row for each label and horizon."""
    rows = [[h.label, str(h.horizon), *_summary_cells(h.overall)] for h in evaluation.heads]
    return Table(["label", "k", *_SUMMARY], rows)


def quality(records: Iterable[Quality]) -> Table:
    """What a predictor's manifest records of its test."""
    rows = [
        [q.label, str(q.horizon), *map(number, (q.brier, q.baseline_brier, q.ece, q.half_width))]
        for q in records
    ]
    return Table(["label", "k", "test Brier", "baseline", "ECE", "half-width"], rows)


def by_controller(head: Head) -> Table:
    """A row for each controller."""
    rows = [
        [name, str(own.episodes), *_summary_cells(own)] for name, own in head.controllers.items()
    ]
    return Table(["controller", "episodes", *_SUMMARY], rows)


def in_full(heads: Iterable[Head], group_of: Callable[[Slice], Group | None]) -> Table:
    """Every metric by horizon: before calibration, after it, and for the baseline."""
    rows = []
    for head in heads:
        if group := group_of(head.overall):
            sources = {"score": group.score, "calibrated": group.chance, "baseline": group.baseline}
            rows += [
                [str(head.horizon), source, *(with_error(metrics[name]) for name in TITLES)]
                for source, metrics in sources.items()
            ]
    return Table(["k", "", *TITLES.values()], rows)


def alarm(evaluation: Evaluation, each_controller: bool = False) -> Table | None:
    """The alarm's figures, if they were measured."""
    if evaluation.alarm is None:
        return None
    groups = [("all", evaluation.alarm.overall)]
    groups += evaluation.alarm.controllers.items() if each_controller else ()
    rows = [
        [
            name,
            str(own.violations),
            with_error(own.missed),
            " / ".join(f"{lead:.0f}" for lead in own.leads or ()) or _MISSING,
            with_error(own.calm_alarmed),
            with_error(own.false_alarms),
        ]
        for name, own in groups
    ]
    header = ["controller", "first violations", "missed", "lead, 10 / 50 / 90%"]
    return Table([*header, "calm steps alarmed", "false alarms an episode"], rows)


def alarm_caption(evaluation: Evaluation) -> str:
    """What the alarm promised."""
    if evaluation.alarm is None:
        return "No alarm was measured: that takes enough violations, and a score at every step."
    (shortest, longest), rate = evaluation.alarm.lead, evaluation.alarm.miss_rate
    return (
        f"The alarm is set to flag at least {100 * (1 - rate):g}% of first violations "
        f"{shortest} to {longest} steps ahead."
    )


def as_text(evaluation: Evaluation) -> str:
    """The main tables, for a terminal."""
    parts = (caption(evaluation), summary(evaluation), alarm_caption(evaluation), alarm(evaluation))
    return "\n".join(str(part) for part in parts if part)


def caption(evaluation: Evaluation) -> str:
    """What the figures rest on."""
    passed_over = f" ({evaluation.left_out} others were not new)" if evaluation.left_out else ""
    cuts = f" {evaluation.cut_early} were cut short, which may hide violations."
    cuts = cuts if evaluation.cut_early else ""
    return (
        f"{evaluation.episodes} unseen episodes{passed_over}, with "
        f"{100 * (1 - evaluation.alpha):g}% intervals for {evaluation.calibration}. "
        f"{evaluation.untrusted:.1%} of steps were not trusted."
    ) + cuts
