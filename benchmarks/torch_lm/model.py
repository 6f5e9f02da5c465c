"""A Llama-style transformer with quantized weights and activations, which reads several sequences in one pass."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

from .kernels import Linear, attend


class Layer:
    """The weights of one transformer block."""

    def __init__(self, weights: dict[str, torch.Tensor], prefix: str, rotary: bool) -> None:
        def take(name: str) -> torch.Tensor:
            return weights.pop(f"{prefix}.{name}.weight")

        self.rotary = rotary
        self.attention_norm = take("input_layernorm").float()
        self.mlp_norm = take("post_attention_layernorm").float()
        self.qkv = Linear(*(take(f"self_attn.{name}_proj") for name in "qkv"))
        self.output = Linear(take("self_attn.o_proj"))
        self.gate_and_up = Linear(take("mlp.gate_proj"), take("mlp.up_proj"))
        self.down = Linear(take("mlp.down_proj"))


@dataclass
class State:
    """One sequence's keys and values, each shaped (layer, key or value, head, token, channel)."""

    shared: torch.Tensor  # of a prefix that was read before; never written to
    own: torch.Tensor
    filled: int = 0  # tokens in `own`
    is_writing: bool = False  # the prompt has been read, and tokens come one at a time

    @property
    def length(self) -> int:
        return self.shared.shape[3] + self.filled

    def whole(self) -> torch.Tensor:
        return torch.cat([self.shared, self.own[:, :, :, : self.filled]], 3)


class Model:
    """Loads a folder of safetensors with tied embeddings."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}
        self.is_smollm3 = config["model_type"] == "smollm3"
        self._heads, self._key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self._channels, self._epsilon = config["hidden_size"] // self._heads, config["rms_norm_eps"]
        self._frequencies = config["rope_theta"] ** -(torch.arange(0, self._channels, 2) / self._channels)
        rotary = config.get("no_rope_layers") or [True] * config["num_hidden_layers"]
        self._layers = [Layer(weights, f"model.layers.{index}", bool(flag)) for index, flag in enumerate(rotary)]
        self._final_norm = weights["model.norm.weight"].float()
        self.embeddings = weights["model.embed_tokens.weight"].clone()
        self.logits = Linear(self.embeddings)

    def empty(self, tokens: int) -> torch.Tensor:
        return torch.empty(len(self._layers), 2, self._key_heads, tokens, self._channels)

    def read(self, batch: Sequence[tuple[State, Sequence[int]]]) -> torch.Tensor:
        """Append each sequence's tokens to its state. Returns the hidden vector of each one's last token."""
        tokens = [token for _, new in batch for token in new]
        positions = [state.length + offset for state, new in batch for offset in range(len(new))]
        hidden = self.embeddings[tokens].float()
        angles = (torch.tensor(positions)[:, None, None] * self._frequencies).repeat(1, 1, 2)
        cos, sin = angles.cos(), angles.sin()
        ends = torch.tensor([len(new) for _, new in batch]).cumsum(0).tolist()
        for index, layer in enumerate(self._layers):
            heads = layer.qkv(self._norm(hidden, layer.attention_norm)).view(len(hidden), -1, self._channels)
            if layer.rotary:
                turned = heads[:, : self._heads + self._key_heads]
                first, second = turned.chunk(2, -1)
                turned.copy_(turned * cos + torch.cat([-second, first], -1) * sin)
            attended = torch.empty_like(hidden)
            for (state, new), end in zip(batch, ends, strict=True):
                rows = slice(end - len(new), end)
                attend(
                    heads[rows], state.shared[index], state.own[index], state.filled, state.is_writing, attended[rows]
                )
            if layer is self._layers[-1]:  # only the last tokens are read from here on
                last = [end - 1 for end in ends]
                hidden, attended = hidden[last], attended[last]
            hidden += layer.output(attended)
            gate, up = layer.gate_and_up(self._norm(hidden, layer.mlp_norm)).chunk(2, 1)
            hidden += layer.down(functional.silu(gate, inplace=True).mul(up))
        for state, new in batch:
            state.filled += len(new)
        return self._norm(hidden, self._final_norm)

    def _norm(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        mean_square = torch.linalg.vector_norm(hidden, dim=1, keepdim=True) ** 2 / len(weight)
        return (hidden * weight).mul_((mean_square + self._epsilon).rsqrt())
