import json

import gguf
import jinja2
import numpy as np
import pytest
from safetensors.numpy import save_file

from dspy_cevolve.errors import ConfigError
from dspy_cevolve.local import LocalLM
from dspy_cevolve.local.weights import choose_file, gguf_path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CEVOLVE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_model(folder, tensor="model.layers.0.self_attn.q_proj.weight", **changes):
    folder.mkdir()
    config = {"model_type": "llama", "vocab_size": 3, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "max_position_embeddings": 16, "rms_norm_eps": 1e-5, **changes}
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    (folder / "tokenizer.json").write_text(json.dumps({"model": vocabulary, "pre_tokenizer": {"type": "ByteLevel"}}))
    save_file({tensor: np.arange(8, dtype=np.float32).repeat(8).reshape(8, 8)}, folder / "model.safetensors")
    return str(folder)


def test_conversion_pairs_rotary_rows_and_happens_once(tmp_path, cache):
    source = write_model(tmp_path / "tiny")
    path = gguf_path(source)
    [tensor] = gguf.GGUFReader(path).tensors
    assert (tensor.name, tensor.data[:, 0].tolist()) == ("blk.0.attn_q.weight", [0, 2, 1, 3, 4, 6, 5, 7])
    written = path.stat().st_mtime_ns
    assert gguf_path(source).stat().st_mtime_ns == written


def test_smollm3_gets_its_own_architecture_and_a_template_that_does_not_think_unasked(tmp_path, cache):
    fields = gguf.GGUFReader(gguf_path(write_model(tmp_path / "tiny", model_type="smollm3"))).fields
    assert fields["general.architecture"].contents() == "smollm3"
    template = jinja2.Template(fields["tokenizer.chat_template"].contents())
    request = {"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True}
    assert template.render(request) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n"
    thinking = template.render(request, enable_thinking=True)
    assert "Reasoning Mode: /think" in thinking and thinking.endswith("assistant\n")


@pytest.mark.parametrize(
    "fault", [{"model_type": "qwen2"}, {"rope_scaling": {"rope_type": "llama3"}}, {"tensor": "vision.patch.weight"}]
)
def test_other_architectures_are_refused_and_leave_no_file(tmp_path, cache, fault):
    with pytest.raises(ConfigError, match="Give a GGUF file"):
        LocalLM(write_model(tmp_path / "other", **fault)).load()
    assert [path for path in cache.glob("*") if path.suffix != ".lock"] == []


def test_the_name_follows_the_weights(tmp_path):
    names = []
    for folder, content in (("a", b"GGUF one"), ("b", b"GGUF two"), ("c", b"GGUF one")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.gguf").write_bytes(content)
        names.append(LocalLM(tmp_path / folder / "model.gguf").model)
    assert names[0].startswith("local/model-")
    assert names[0] == names[2] != names[1]


def test_bad_files_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="neither an existing path"):
        LocalLM("models/missing.gguf")
    path = tmp_path / "model.gguf"
    path.write_text("<html>")
    with pytest.raises(ConfigError, match="not a GGUF file"):
        LocalLM(path)
    path.write_text("GGUF, cut short")
    with pytest.raises(ConfigError, match="could not load"):
        LocalLM(path, threads=1).load()


def test_choice_among_a_repositorys_files():
    files = ["README.md", "m-F16.gguf", "m-Q4_K_M.gguf", "mmproj-Q8_0.gguf"]
    assert choose_file("o/r", files, None) == "m-Q4_K_M.gguf"
    assert choose_file("o/r", [*files, "m-Q8_0.gguf"], None) == "m-Q8_0.gguf"
    assert choose_file("o/r", files, "m-F16.gguf") == "m-F16.gguf"
    assert choose_file("o/r", ["m-00002-of-00002.gguf", "m-00001-of-00002.gguf"], None) == "m-00001-of-00002.gguf"
    assert choose_file("o/r", ["model.safetensors"], None) is None
    with pytest.raises(ConfigError, match="Name one"):
        choose_file("o/r", ["a.gguf", "b.gguf"], None)
    with pytest.raises(ConfigError, match=r"no file c\.gguf"):
        choose_file("o/r", files, "c.gguf")
