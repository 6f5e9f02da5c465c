"""Loopback servers that speak other providers' protocols, and LMs for them on both of DSPy's engines."""

import json

import pytest

from benchmarks.server import Server, connect

from . import quiz

engines = pytest.mark.parametrize("engine", ["lm15", "litellm"])


class AnthropicServer(Server):
    """Answers at /v1/messages."""

    def _answer(self, path, raw):
        assert path == "/v1/messages"
        return super()._answer("/v1/chat/completions", raw)

    def _complete(self, path, body):
        system = body.get("system") or ""
        chat = super()._complete(path, {**body, "messages": [{"role": "system", "content": system}, *body["messages"]]})
        usage = {"input_tokens": chat["usage"]["prompt_tokens"], "output_tokens": chat["usage"]["completion_tokens"]}
        content = [{"type": "text", "text": chat["choices"][0]["message"]["content"]}]
        message = {"id": "msg_1", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
        return {**message, "model": body["model"], "content": content, "usage": usage}


class GeminiServer(Server):
    """Answers at /v1/models/NAME:generateContent. Its functions get the request in OpenAI's form."""

    def _answer(self, path, raw):
        body = json.loads(raw)
        system = body.get("systemInstruction") or body.get("system_instruction")
        messages = [{"content": turn["parts"]} for turn in [*filter(None, [system]), *body["contents"]]]
        chat = {"model": path.rpartition("/")[2].partition(":")[0], "messages": messages}
        return super()._answer("/v1/chat/completions", json.dumps(chat).encode())

    def _complete(self, path, body):
        chat = super()._complete(path, body)
        content = {"role": "model", "parts": [{"text": chat["choices"][0]["message"]["content"]}]}
        read, written, total = chat["usage"].values()
        return {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": total},
        }


def provider(name, fault=None, reply=quiz.reply, **options):
    kind = {"anthropic": AnthropicServer, "gemini": GeminiServer}.get(name, Server)
    return kind(reply, fault=fault, log="bodies", **options)


def lm_for(server, name, engine, model="task", **options):
    url = server.url.removesuffix("/v1") if (name, engine) == ("anthropic", "litellm") else server.url
    return connect(url, f"{name}/{model}", engine=engine, **{"max_tokens": 60, **options})
