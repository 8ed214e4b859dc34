"""A synthetic photo."""

import io

from PIL import Image, ImageDraw


def draw_photo(colour):
    """Return the PNG bytes of a circle on a white 96 x 64 background."""
    image, content = Image.new("RGB", (96, 64), "white"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((10, 10, 50, 50), colour)
    image.save(content, "PNG")
    return content.getvalue()
