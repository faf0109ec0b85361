"""Pictures and plots as PNG bytes."""

import io
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def png_of(picture: "Image.Image | Figure") -> bytes:
    """The same picture always gives the same bytes."""
    content = io.BytesIO()
    if isinstance(picture, Image.Image):
        picture.save(content, "png")
    else:
        picture.savefig(content, format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()
