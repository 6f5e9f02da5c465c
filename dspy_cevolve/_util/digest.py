"""Keys for content."""

import hashlib
import json
from typing import Any


def digest(*parts: Any) -> str:
    """The same short key for the same JSON values, in any process."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True, default=str).encode(), digest_size=12).hexdigest()
