"""An ensemble's pickle, which holds no key.

A pickle takes in the code of a script or notebook, with the global variables that it names. So what must stay out is
found while pickling, and not by looking at the ensemble. Stored pickles name the function `find_lm`.
"""

import copy
import io
import logging
import types
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import cloudpickle
import dspy

from .._util.secrets import is_secret, path_tokens, without_tokens
from ..program.copying import lms_of
from .settings import is_private, without_private

logger = logging.getLogger(__name__)
_SHORTEST_KEY = 16  # a shorter text, such as "ollama", is a placeholder that may also occur with another meaning
# Unpickling a class in the process that defined it replaces its methods. They must not lose their LM's key by that.
_pickled_lms: "weakref.WeakValueDictionary[str, dspy.BaseLM]" = weakref.WeakValueDictionary()


def dumps(ensemble: dspy.Module, kind: type) -> bytes:
    """An LM that the ensemble holds becomes None, and one that its code names loses its key and its history."""
    file = io.BytesIO()
    pickler = _Pickler(file, kind, lms_of(ensemble))
    pickler.dump(ensemble)
    data = file.getvalue()
    # A key may also be in a variable, or in the code itself. A deployment's name in an endpoint's path is no key.
    secrets = [secret for secret in pickler.secrets if not any(secret.decode() in name for name in pickler.models)]
    for secret in sorted(secrets, key=len, reverse=True):
        data = data.replace(secret, b"*" * len(secret))
    if pickler.models:
        logger.warning("The ensemble is pickled without its LMs. After loading, configure one or call set_lm.")
    if data != file.getvalue():
        logger.warning("A key in your code is blanked out in the pickle. Have the code read it from os.environ.")
    return data


def find_lm(name: str, kind: type, state: dict[str, Any]) -> Any:
    """The LM that was pickled, if it lives in this process, or else one like it that has no key."""
    if name in _pickled_lms:
        return _pickled_lms[name]
    lm: Any = object.__new__(kind)
    if hasattr(lm, "__setstate__"):
        lm.__setstate__(state)
    else:
        vars(lm).update(state)
    return lm


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, kind: type, held: list[dspy.BaseLM]) -> None:
        super().__init__(file)
        self._kind, self._held = kind, set(map(id, held))
        self.models: set[str] = set()
        self.secrets = set(_secrets(getattr(dspy.settings.lm, "kwargs", {})))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self._kind):  # its own `__reduce_ex__` leads here
            return object.__reduce_ex__(value, cloudpickle.DEFAULT_PROTOCOL)
        if isinstance(value, dspy.BaseLM):
            return self._lm(value)
        if isinstance(value, dspy.Predict):
            self.secrets.update(_secrets(value.config))
            bare = copy.copy(value)
            bare.config = without_private(value.config)
            return bare.__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
        if isinstance(value, dspy.Embedder):
            self.secrets.update(_secrets(value.default_kwargs))
        return super().reducer_override(value)

    def _lm(self, lm: dspy.BaseLM) -> Any:
        self.models.add(lm.model)
        self.secrets.update(_secrets(lm.kwargs))
        if id(lm) in self._held:
            return types.NoneType, ()
        _pickled_lms[name := uuid.uuid4().hex] = lm
        state = lm.__getstate__() if hasattr(lm, "__getstate__") else vars(lm)
        # Without its endpoint, it would send the user's inputs to the provider's own servers.
        endpoints = {key: _bare_url(lm.kwargs[key]) for key in ("api_base", "base_url") if lm.kwargs.get(key)}
        settings = {**without_private(lm.kwargs), **endpoints}
        return find_lm, (name, type(lm), {**state, "kwargs": settings, "history": [], "callbacks": []})


def _bare_url(url: str) -> str:
    parts = urlsplit(without_tokens(url))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def _secrets(settings: Mapping[str, Any], private: bool = False) -> Iterator[bytes]:
    """The texts among the private settings that could be keys."""
    for name, value in settings.items():
        hidden = private or is_private(str(name), value)
        if isinstance(value, Mapping):
            yield from _secrets(value, hidden)
        elif hidden and isinstance(value, str):
            # Of a header or a path, only a word with a digit: "application/json" is no key.
            words = [value] if is_secret(str(name)) and name != "prompt_cache_key" else []
            words += [word for word in _words(value) if any(map(str.isdigit, word))]
            yield from (word.encode() for word in words if len(word) >= _SHORTEST_KEY)


def _words(text: str) -> list[str]:
    return [*path_tokens(text), urlsplit(text).password or ""] if "://" in text else text.split()
