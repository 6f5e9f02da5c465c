"""SmolLM2 and SmolLM3, quantized, on a CPU with AVX2, for benchmarks that llama.cpp would take too long for.

`python -m benchmarks.torch_lm MODEL --port PORT` serves a model, and `client.served_lm(PORT)` is a `dspy.LM` for it.
The server needs gcc and the `torch` extra, and the client needs neither.
"""
