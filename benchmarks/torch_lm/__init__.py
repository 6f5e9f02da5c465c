"""SmolLM2 and SmolLM3 at 8 bits on a CPU, for benchmarks that llama.cpp would take too long for.

`python -m benchmarks.torch_lm MODEL --port PORT` serves a model, and `client.served_lm(PORT)` is a `dspy.LM` for it.
The server needs `pip install torch safetensors tokenizers huggingface_hub`, and the client does not.
"""
