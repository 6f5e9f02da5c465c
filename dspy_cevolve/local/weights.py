"""From a path or a Hub id to a GGUF file on this machine."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from .._util.extras import require
from .._util.files import replacing
from ..errors import ConfigError
from .convert import check_convertible, convert

logger = logging.getLogger(__name__)

_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:[/:](.+\.gguf))?", re.IGNORECASE)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_PREFERRED = ("q8_0", "q4_k_m")
_CONVERTER_VERSION = 1


def identify(model: str | os.PathLike[str]) -> tuple[str, str]:
    """A source that is valid in any working folder, and a name that differs between weights. Downloads nothing."""
    text = os.fspath(model)
    path = Path(text).expanduser()
    if text and path.exists():
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise ConfigError(f"{path} is not a GGUF file. Give a GGUF file, a model's folder or a Hub id.")
        name = path.resolve().name if path.is_dir() else path.stem
        return str(path.absolute()), f"{name}-{_fingerprint(path)}"
    match = _HUB_ID.fullmatch(text)
    if match is None or (match[2] is None and text.endswith(".gguf")):
        raise ConfigError(
            f"The model {text!r} is neither an existing path nor a Hub id such as 'owner/name' or "
            "'owner/name/file.gguf'."
        )
    return text, text


def gguf_path(source: str) -> Path:
    """The GGUF file for a source from `identify`, downloaded and converted if this is its first use."""
    path = Path(source)
    if path.is_file():
        return path
    if path.is_dir():
        check_convertible(path, source)
        return _converted(path, path.resolve().name)
    match = _HUB_ID.fullmatch(source)
    if match is None:
        raise ConfigError(f"The model {source} does not exist on this machine.")
    return _from_hub(match[1], match[2])


def _from_hub(repo: str, file: str | None) -> Path:
    hub = require("huggingface_hub", "local")
    # A note of the first answer keeps later runs off the network, and on the same weights.
    note = _cache_folder() / f"{hashlib.sha256(f'{repo}/{file}'.encode()).hexdigest()[:16]}.path"
    if note.is_file() and (known := Path(note.read_text(encoding="utf-8"))).is_file():
        return known
    try:
        path = _download(hub, repo, file)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"Could not fetch {repo} from the Hugging Face Hub ({type(error).__name__}: {error}). Check the id, the "
            "network and, for a gated model, HF_TOKEN; or give the path of a GGUF file."
        ) from error
    note.write_text(str(path), encoding="utf-8")
    return path


def _download(hub: Any, repo: str, file: str | None) -> Path:
    try:
        files, offline = hub.list_repo_files(repo), False
    except Exception as error:
        try:
            cached = Path(hub.snapshot_download(repo, local_files_only=True, allow_patterns=["config.json"]))
        except Exception:
            raise error from None
        files, offline = [path.relative_to(cached).as_posix() for path in cached.rglob("*")], True

    def fetch(*patterns: str) -> Path:
        return Path(hub.snapshot_download(repo, allow_patterns=list(patterns), local_files_only=offline))

    if chosen := choose_file(repo, files, file):
        return fetch(_SHARD.sub(r"-*-of-\2.gguf", chosen)) / chosen
    settings = ("config.json", "tokenizer.json", "tokenizer_config.json", "merges.txt", "chat_template.jinja")
    check_convertible(fetch(*settings), repo)
    return _converted(fetch(*settings, "model*.safetensors"), repo.split("/")[1])


def choose_file(repo: str, files: list[str], wanted: str | None) -> str | None:
    """The GGUF file to use among a repository's `files`; None if it has none."""
    models = sorted(
        file
        for file in files
        if file.endswith(".gguf")
        and "mmproj" not in file
        and not ((shard := _SHARD.search(file)) and int(shard[1]) > 1)
    )
    if wanted is not None:
        if wanted not in files:
            raise ConfigError(f"{repo} has no file {wanted}. Its GGUF files: {', '.join(models) or 'none'}.")
        return wanted
    for quantization in _PREFERRED:
        if matches := [file for file in models if quantization in file.lower()]:
            return matches[0]
    if len(models) > 1:
        raise ConfigError(f"Name one of the GGUF files of {repo}, as in '{repo}/{models[0]}': {', '.join(models)}.")
    return models[0] if models else None


def _converted(folder: Path, name: str) -> Path:
    target = _cache_folder() / f"{name}-{_fingerprint(folder)}-v{_CONVERTER_VERSION}.gguf"
    with require("filelock", "local").FileLock(target.with_suffix(".lock")):
        if not target.is_file():
            logger.info("Converting %s to %s; this happens once.", name, target)
            with replacing(target) as draft:
                convert(folder, draft)
    return target


def _cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dspy-cevolve"
    folder = Path(os.environ.get("CEVOLVE_CACHE") or default).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot create {folder} ({error}). Set CEVOLVE_CACHE to a writable folder.") from error
    return folder


def _fingerprint(path: Path) -> str:
    """A hash of sizes and evenly spaced samples: reading gigabytes in full would delay every start."""
    files = [path] if path.is_file() else sorted([*path.glob("model*.safetensors"), *path.glob("*config.json")])
    digest = hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        digest.update(str(size).encode())
        with file.open("rb") as stream:
            for offset in range(0, size, max(size // 1024, 4096)):
                stream.seek(offset)
                digest.update(stream.read(4096))
    return digest.hexdigest()[:12]
