"""Conversion of SmolLM2 (plain Llama) and SmolLM3 safetensors to an 8-bit GGUF file, without torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .._util.extras import require
from ..errors import ConfigError

_USE_GGUF = "Give a GGUF file or a GGUF repository of this model instead."
# llama.cpp knows a pre-tokenizer by name only, and a wrong name silently gives other tokens.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_SMOLLM3_PRE_TOKENIZER = "smaug-bpe"
# SmolLM3's own template puts today's date into every prompt, so its answers would not repeat from one day to the next.
_SMOLLM3_TEMPLATE = (
    "{% set thinks = enable_thinking is defined and enable_thinking %}"
    "{% set mode = '## Metadata\\n\\nReasoning Mode: /think\\n\\n## Custom Instructions\\n\\n' %}"
    "{% if thinks and messages[0].role != 'system' %}<|im_start|>system\n{{ mode }}"
    "Think step by step inside <think> and </think>, and then answer.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if thinks and loop.first and m.role == 'system' %}{{ mode }}{% endif %}"
    "{% if m.role == 'assistant' and not thinks %}<think>\n\n</think>\n{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if not thinks %}<think>\n\n</think>\n{% endif %}{% endif %}"
)


def check_convertible(folder: Path, name: str) -> None:
    """Refuse a model that `convert` would get wrong. Reads only the JSON files."""
    for file in ("config.json", "tokenizer.json"):
        if not (folder / file).is_file():
            raise ConfigError(f"{name} has neither a GGUF file nor a {file}. {_USE_GGUF}")
    config = _read(folder / "config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    has_plain_rope = rope.get("rope_type", rope.get("type", "default")) == "default"
    # llama.cpp takes it for granted that every fourth layer of SmolLM3 has no rotary embedding.
    is_known = config.get("model_type") in ("llama", "smollm3") and config.get("no_rope_layer_interval", 4) == 4
    if not (is_known and has_plain_rope):
        raise ConfigError(
            f"Only the plain Llama and SmolLM3 architectures can be converted, and {name} has another. {_USE_GGUF}"
        )
    if _pre_tokenizer(_read(folder / "tokenizer.json"), config) is None:
        raise ConfigError(f"Only tokenizers like SmolLM's can be converted, and {name} has another. {_USE_GGUF}")


def convert(folder: Path, target: Path) -> None:
    """Write the model in `folder` to `target`."""
    gguf = require("gguf", "local")
    config = _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        _add_shape(gguf, writer, config)
        _add_vocabulary(gguf, writer, folder, config)
        _add_weights(gguf, writer, folder, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _pre_tokenizer(tokenizer: dict[str, Any], config: dict[str, Any]) -> str | None:
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
    if tokenizer["model"].get("type") != "BPE":
        return None
    if config["model_type"] == "smollm3" and steps == ("Split", "ByteLevel"):
        return _SMOLLM3_PRE_TOKENIZER
    return _PRE_TOKENIZERS.get(steps)


def _heads(config: dict[str, Any]) -> tuple[int, int]:
    return config["num_attention_heads"], config.get("num_key_value_heads") or config["num_attention_heads"]


def _add_shape(gguf: Any, writer: Any, config: dict[str, Any]) -> None:
    query_heads, key_heads = _heads(config)
    head_size = config.get("head_dim") or config["hidden_size"] // query_heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(query_heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000.0))


def _add_vocabulary(gguf: Any, writer: Any, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    kinds = gguf.TokenType
    tokens = [(f"[PAD{index}]", kinds.UNUSED) for index in range(config["vocab_size"])]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, kinds.NORMAL)
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = (added["content"], kinds.CONTROL if added.get("special") else kinds.USER_DEFINED)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer, config))
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.add_special_token.setdefault("bos", False)
    if config["model_type"] == "smollm3":
        special.add_special_token["bos"] = False
        special.chat_template = _SMOLLM3_TEMPLATE
    special.add_to_gguf(writer, quiet=True)


def _add_weights(gguf: Any, writer: Any, folder: Path, config: dict[str, Any]) -> None:
    require("ml_dtypes", "local")  # Importing it lets numpy read bfloat16.
    safetensors = require("safetensors", "local")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = dict(zip(("q_proj", "k_proj"), _heads(config), strict=True))
    shards = sorted(folder.glob("model*.safetensors"))
    if not shards:
        raise ConfigError(f"{folder} has no model.safetensors. {_USE_GGUF}")
    for shard in shards:
        with safetensors.safe_open(shard, "numpy") as tensors:
            for key in tensors.keys():  # noqa: SIM118 (not iterable)
                if key.endswith("inv_freq"):
                    continue
                name = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if name is None:
                    raise ConfigError(f"{shard} holds a tensor that Llama does not have: {key}. {_USE_GGUF}")
                values = tensors.get_tensor(key).astype(np.float32)
                if heads := rotary.get(key.split(".")[-2]):
                    values = values[_paired_rows(len(values), heads)]
                fits_blocks = values.ndim == 2 and values.shape[1] % 32 == 0
                kind = gguf.GGMLQuantizationType.Q8_0 if fits_blocks else gguf.GGMLQuantizationType.F32
                writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)


def _paired_rows(rows: int, heads: int) -> np.ndarray:
    """Within a head, Transformers rotates row i with row i + half; llama.cpp rotates neighbours."""
    return np.arange(rows).reshape(heads, 2, -1).transpose(0, 2, 1).ravel()
