"""Arrays as one line of text, for saved files."""

import base64
import io
import zlib

import numpy as np


def pack(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return base64.b64encode(zlib.compress(buffer.getvalue())).decode()


def unpack(text: str) -> np.ndarray:
    """Raises ValueError if the text is damaged."""
    try:
        return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)
    except (zlib.error, EOFError) as error:
        raise ValueError(f"an array cannot be read ({error})") from error
