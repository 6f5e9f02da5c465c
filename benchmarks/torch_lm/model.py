"""A Llama-style transformer with 8-bit weights and activations, which reads several sequences in one pass."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

BLOCK = 64  # channels that are rotated together
ROW_MULTIPLE = 8  # rows are padded to this, because a kernel is compiled for each shape


def _hadamard() -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / BLOCK**0.5


_ROTATION = _hadamard()
_MIDDLE = torch.tensor(128.5)  # the half makes truncation round


def _quantize(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Bytes with 128 for zero, and each row's scale. The rotation spreads outliers and keeps dot products."""
    rotated = (rows.reshape(-1, BLOCK) @ _ROTATION).view(rows.shape)
    scales = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True)).clamp_(min=1e-12) / 127
    return torch.addcmul(_MIDDLE, rotated, 1 / scales, out=rotated).to(torch.uint8), scales


class Linear:
    """The product with one or more weight matrices, stacked."""

    def __init__(self, *weights: torch.Tensor) -> None:
        values, scales = _quantize(torch.cat(weights).float())
        self._packed = torch.ops.onednn.qlinear_prepack((values ^ 128).view(torch.int8), None)
        self._scales, self._zeros = scales.flatten(), torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        values, scales = _quantize(rows)
        weights = self._packed, self._scales, self._zeros
        product = torch.ops.onednn.qlinear_pointwise(
            values, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(scales)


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
        padding = [0] * (-len(tokens) % ROW_MULTIPLE)
        hidden = self.embeddings[tokens + padding].float()
        angles = (torch.tensor(positions + padding)[:, None, None] * self._frequencies).repeat(1, 1, 2)
        cos, sin = angles.cos(), angles.sin()
        masks = [torch.full((len(new), len(new)), -torch.inf).triu(1) for _, new in batch]
        ends = torch.tensor([len(new) for _, new in batch]).cumsum(0).tolist()
        for index, layer in enumerate(self._layers):
            heads = layer.qkv(self._norm(hidden, layer.attention_norm)).view(len(hidden), -1, self._channels)
            if layer.rotary:
                turned = heads[:, : self._heads + self._key_heads]
                first, second = turned.chunk(2, -1)
                turned.copy_(turned * cos + torch.cat([-second, first], -1) * sin)
            attended = torch.zeros_like(hidden)
            for (state, new), mask, end in zip(batch, masks, ends, strict=True):
                rows = slice(end - len(new), end)
                attended[rows] = self._attend(heads[rows], state, index, mask)
            hidden += layer.output(attended)
            gate, up = layer.gate_and_up(self._norm(hidden, layer.mlp_norm)).chunk(2, 1)
            hidden += layer.down(functional.silu(gate, inplace=True).mul(up))
        for state, new in batch:
            state.filled += len(new)
        return self._norm(hidden[[end - 1 for end in ends]], self._final_norm)

    def _attend(self, heads: torch.Tensor, state: State, layer: int, mask: torch.Tensor) -> torch.Tensor:
        count, channels = len(heads), self._channels
        shared, own = state.shared[layer], state.own[layer, :, :, : state.filled + count]
        own[:, :, -count:] = heads[:, self._heads :].view(count, 2, -1, channels).permute(1, 2, 0, 3)
        queries = heads[:, : self._heads].transpose(0, 1).reshape(self._key_heads, -1, channels) * channels**-0.5
        scores = torch.cat([queries @ shared[0].mT, queries @ own[0].mT], 2)
        scores.view(self._heads, count, -1)[:, :, -count:] += mask
        weights, split = scores.softmax(2), shared.shape[2]
        mixed = torch.baddbmm(weights[:, :, :split] @ shared[1], weights[:, :, split:], own[1])
        return mixed.view(self._heads, count, channels).transpose(0, 1).flatten(1)

    def _norm(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        mean_square = torch.linalg.vector_norm(hidden, dim=1, keepdim=True) ** 2 / len(weight)
        return (hidden * weight).mul_((mean_square + self._epsilon).rsqrt())
