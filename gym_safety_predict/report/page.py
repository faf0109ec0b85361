"""An evaluation as a JSON file and one self-contained HTML page."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from gym_safety_predict import files
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.labels import LABELS
from gym_safety_predict.errors import require_extra
from gym_safety_predict.report import tables
from gym_safety_predict.report.png import png_of
from gym_safety_predict.report.results import Evaluation, Miss

if TYPE_CHECKING:
    from matplotlib.figure import Figure

JSON, PAGE = "evaluation.json", "report.html"


def write_report(
    evaluation: Evaluation,
    folder: files.PathLike,
    title: str = "Safety predictor",
    dataset: SafetyDataset | None = None,
) -> Path:
    """Write `evaluation.json` and `report.html` into a folder, and return the page's path.

    Args:
        evaluation: What `evaluate` returned.
        folder: Where to write.
        title: The page's heading.
        dataset: The evaluated episodes, to show the worst misses as frames.
    """
    require_extra("train", "the HTML report", "matplotlib", "jinja2")
    import jinja2

    files.write_bytes(Path(folder) / JSON, evaluation.model_dump_json().encode() + b"\n")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("page.html").render(
        title=title,
        caption=tables.caption(evaluation),
        summary=tables.summary(evaluation),
        alarm_caption=tables.alarm_caption(evaluation),
        alarm=tables.alarm(evaluation),
        alarms=tables.alarm(evaluation, each_controller=True),
        sections=[_section(evaluation, label) for label in LABELS if evaluation.heads],
        misses=[(miss, _frames(miss, dataset) if dataset else []) for miss in evaluation.misses],
    )
    files.write_bytes(Path(folder) / PAGE, page.encode())
    return Path(folder) / PAGE


def _section(evaluation: Evaluation, label: str) -> dict[str, Any]:
    from gym_safety_predict.report import figures

    heads = [head for head in evaluation.heads if head.label == label]
    return {
        "label": label,
        "curves": _figure(figures.over_horizons(heads)),
        "reliability": _figure(figures.reliability(heads)),
        "bounds": _figure(figures.bounds_against_errors(heads)),
        "tables": {
            "All samples": tables.in_full(heads, lambda results: results.everything),
            "Samples that are safe now": tables.in_full(heads, lambda results: results.safe_now),
            "An episode's opening steps": tables.in_full(heads, lambda results: results.opening),
        }
        | {f"Each controller, k = {head.horizon}": tables.by_controller(head) for head in heads},
    }


def _frames(miss: Miss, dataset: SafetyDataset) -> list[tuple[int, str]]:
    index = [episode.info.fingerprint for episode in dataset].index(miss.fingerprint)
    steps = np.unique(np.linspace(miss.step, miss.violation_step, 5).round().astype(int)).tolist()
    frames = (frame for chunk in dataset.frame_chunks(index) for frame in chunk)
    return [(step, _picture(frame)) for step, frame in enumerate(frames) if step in steps]


def _picture(frame: np.ndarray) -> str:
    return _inline(png_of(Image.fromarray(frame)))


def _figure(figure: "Figure") -> str:
    return _inline(png_of(figure))


def _inline(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
