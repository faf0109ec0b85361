"""A sweep's results as the paper's tables and its Figure 4."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gym_safety_predict import files
from gym_safety_predict.report.png import png_of
from gym_safety_predict.report.results import Evaluation, Slice, value_of
from gym_safety_predict.report.tables import Table, number
from gym_safety_predict.reproduction.plan import PartResults, Result, Variant

Results = Mapping[Variant, Result]
Measure = Callable[[Slice], float | None]


def _metric(source: str, name: str) -> Measure:
    return lambda results: value_of(getattr(results.everything, source)[name])


def _both(name: str) -> list[tuple[str, Measure]]:
    return [("episode", _metric(source, name)) for source in ("score", "chance")]


def _brier_error(results: Slice) -> float | None:
    brier = results.everything.chance["brier"]
    return (brier.high - brier.low) / 2 if brier else None


#: Each table's title, and what its cells hold: a method of bounding, and a measure.
_TABLES: dict[str, list[tuple[str, Measure]]] = {
    "F1, before / after calibration (comparisons 1 to 3; the paper's Tables 5 and 7)": _both("f1"),
    "FPR, before / after calibration (Tables 6 and 8)": _both("fpr"),
    "ECE, before / after calibration (comparison 4; Tables 1 and 2)": _both("ece"),
    "Brier score, before / after calibration (Tables 9 and 10)": _both("brier"),
    "One controller's Brier score: half of its 95% interval / thousands of test samples": [
        ("episode", _brier_error),
        ("episode", lambda results: results.everything.samples / 1000),
    ],
    "Half-width, Algorithm 1 / by episode (comparison 5; Tables 3 and 4)": [
        (method, lambda results: results.half_width) for method in ("paper", "episode")
    ],
    "Share of bins whose interval holds the test rate, Algorithm 1 / by episode": [
        (method, lambda results: results.coverage) for method in ("paper", "episode")
    ],
}


def _mean(tests: Sequence[Evaluation], horizon: int, measure: Measure) -> float | None:
    heads = [h for t in tests for h in t.heads if (h.label, h.horizon) == ("throughout", horizon)]
    values = [value for head in heads if (value := measure(head.overall)) is not None]
    return float(np.mean(values)) if values else None


def write(folder: Path, title: str, results: Results, parts: Sequence[PartResults]) -> Path:
    """Write `tables.md` and `horizons.png`, and return the path of the first."""
    horizons = sorted({h.horizon for r in results.values() for h in r.episode[0].heads})
    minutes = sum([r.cpu_seconds for r in results.values()] + [p.cpu_seconds for p in parts]) / 60
    page = [
        f"# {title}",
        'Means over the tested controllers, for the label "throughout". F1 and FPR are at a 1:1 '
        f"balance. Training and testing took {minutes:.0f} CPU minutes. Figures 3, 5 and 6 are in "
        "`reports/`.",
        "![F1 and FPR by horizon](horizons.png)",
    ]
    for name, cells in _TABLES.items():
        rows = [
            [str(variant)]
            + [" / ".join(number(_mean(getattr(r, m), k, f)) for m, f in cells) for k in horizons]
            for variant, r in results.items()
        ]
        page += [
            f"## {name}",
            Table(["Predictor", *(f"k = {k}" for k in horizons)], rows).markdown(),
        ]
    first = next(iter(results.values())).episode
    rows = [
        [name, *(number(_mean(first, k, _metric("baseline", key))) for k in horizons)]
        for name, key in (("F1", "f1"), ("FPR", "fpr"), ("Brier score", "brier"))
    ]
    page += [
        "## The baseline: as safe as now",
        Table(["", *(f"k = {k}" for k in horizons)], rows).markdown(),
    ]
    rows = [
        [row.name, *map(number, (row.accuracy, row.fpr, row.reconstruction))]
        for row in sorted((row for each in parts for row in each.rows), key=lambda row: row.name)
    ]
    header = ["Part", "Accuracy", "FPR", "Reconstruction loss"]
    page += ["## Evaluators and VAEs (Table 12)", Table(header, rows).markdown()]
    files.write_bytes(folder / "horizons.png", _over_horizons(results, horizons))
    files.write_bytes(folder / "tables.md", "\n\n".join(page).encode() + b"\n")
    return folder / "tables.md"


def _over_horizons(results: Results, horizons: Sequence[int]) -> bytes:
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    colours = {model: f"C{i}" for i, model in enumerate(dict.fromkeys(v.model for v in results))}
    for variant, result in results.items():
        if variant == Variant(variant.model, variant.specific):
            for panel, metric in zip(
                panels[:, int(not variant.specific)], ("f1", "fpr"), strict=True
            ):
                values = [_mean(result.episode, k, _metric("chance", metric)) for k in horizons]
                panel.plot(
                    horizons,
                    np.array(values, float),
                    "o-",
                    color=colours[variant.model],
                    label=variant.model,
                )
                panel.set(ylabel=metric.upper())
    for column, name in enumerate(("controller-specific", "controller-independent")):
        panels[0, column].set(title=name)
        panels[1, column].set(xlabel="horizon k")
    figure.legend(*panels[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return png_of(figure)
