"""Serves a SmolLM2 or SmolLM3 model to the benchmarks, on the loopback address."""

import argparse
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from .batching import Batcher
from .model import Model


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.torch_lm", description=__doc__)
    parser.add_argument("model", help="a Hub id, such as HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors"]))
    batcher = Batcher(Model(folder), Tokenizer.from_file(str(folder / "tokenizer.json")))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send({"model": args.model})

        def do_POST(self) -> None:
            self.send(batcher.submit(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def send(self, reply: dict[str, Any]) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments: Any) -> None:
            """Requests are not logged."""

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", args.port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Serving {args.model} on port {args.port}.", flush=True)
    batcher.run()


if __name__ == "__main__":
    main()
