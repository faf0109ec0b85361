"""A composite predictor's forecast frames beside the true ones, as in the paper's Figure 3."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.report.png import png_of
from gym_safety_predict.scoring import Scorer, actions_before

_SIDE, _MARGIN, _TEXT = 192, 70, 22


def forecast_picture(scorer: Scorer, dataset: SafetyDataset, index: int, step: int) -> bytes:
    """A PNG with the true frames at each horizon from this step, above their forecasts."""
    model = scorer.spec
    if model.horizon_limit is None:
        raise SafetyPredictError(f"only composite predictors forecast frames, not {model.name!r}")
    if not 0 <= index < len(dataset):
        raise SafetyPredictError(f"expected an episode from 0 to {len(dataset) - 1}, got {index}")
    episode, encoder = dataset[index], scorer.encoder_for(dataset.env)
    if not 0 <= step <= episode.info.steps:
        raise SafetyPredictError(f"expected a step from 0 to {episode.info.steps}, got {step}")
    frames = np.concatenate([scorer.prepared(chunk) for chunk in dataset.frame_chunks(index)])
    seen = slice(max(0, step + 1 - model.window.length), step + 1)
    actions, newest = actions_before(episode.actions, encoder), np.array([step - seen.start])
    scores, _, forecasts = scorer.run(
        frames[None, seen], actions[None, seen], scorer.empty_memory(1), newest
    )
    size = (_MARGIN + _SIDE * (1 + len(model.horizons)), 2 * (_SIDE + _TEXT))
    page = Image.new("L", size, 255)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(14)

    def place(row: int, column: int, frame: np.ndarray, caption: str) -> None:
        left, top = _MARGIN + _SIDE * column, (_SIDE + _TEXT) * row
        picture = Image.fromarray(frame).resize((_SIDE - 4,) * 2, Image.Resampling.NEAREST)
        page.paste(picture, (left, top + _TEXT))
        draw.text((left, top + 3), caption, 0, font)

    for column, ahead in enumerate((0, *model.horizons)):
        if step + ahead <= episode.info.steps:
            state = "safe" if episode.safe[step + ahead] else "unsafe"
            place(0, column, frames[step + ahead], f"{f'k = {ahead}' if ahead else 'now'}: {state}")
    for column, (image, score) in enumerate(zip(forecasts[0, 0], scores[0, 0, 0], strict=True), 1):
        place(1, column, np.round(255 * image).astype(np.uint8), f"score {score:.2f}")
    for row, name in enumerate(("true", "forecast")):
        draw.text((4, (_SIDE + _TEXT) * row + _SIDE // 2), name, 0, font)
    return png_of(page)
