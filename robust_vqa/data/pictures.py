"""Open a picture as a viewer shows it. Checkpoints carry a copy of this file, so it needs only PIL and NumPy."""

import io
import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from robust_vqa.errors import InputError


def open_picture(source: str | os.PathLike | bytes | Image.Image) -> Image.Image:
    """Return a path, encoded bytes or a PIL image as an upright 8-bit RGB picture, on white where it is transparent."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise InputError(f"A picture is a path, bytes or a PIL image, not {type(source).__name__}.")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The picture"
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as picture:
            return _as_shown(picture)
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Give the path of a picture on this machine.") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not in a picture format that can be read. Save it as JPEG or PNG.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large. Scale it down. {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # PIL's decoders raise all four for broken files
        raise InputError(f"{name} cannot be read ({error}). Replace it with a complete picture.") from None


def _as_shown(picture: Image.Image) -> Image.Image:
    if picture.format == "PPM" and picture.mode == "I":  # PIL widens this format's 16 bits to 32
        picture = picture.convert("I;16")
    picture = ImageOps.exif_transpose(picture)  # decodes, and returns a copy that outlives the file
    if picture.mode.startswith(("I", "F")):
        picture = _to_eight_bits(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    """Scale deep greyscale. PIL's own conversion clips at 255, which turns nearly all of it white."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32), posinf=0, neginf=0)
    if picture.mode.startswith("I;16"):
        low, high = 0.0, 65535.0
    elif picture.mode == "F" and values.min() >= 0 and values.max() <= 1:
        low, high = 0.0, 1.0
    else:  # 32-bit values have no conventional range, so viewers show the range that is used
        low, high = float(values.min()), float(values.max())
    return Image.fromarray(np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8))
