"""From the model options to a `dspy.LM` and an adapter."""

import os
import shlex
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any, Literal

import dspy

from ..._util.dspy_internals import routed
from ..._util.extras import MissingExtra, require
from ..._util.secrets import LEFT_OUT, without_tokens
from ...errors import ConfigError
from .endpoints import KEYED_PROTOCOLS, PROTOCOLS, chat_route, check_endpoint, full_address, is_in_house

_NO_KEY = "none"  # Given no key at all, the client would send the provider's key from the environment.
_REPLY_TOKENS, _EVOLVER_TOKENS = 2048, 8192  # only under caps that reserve the longest reply
_REASONING_TOKENS = 16_000


@dataclass(frozen=True)
class Model:
    """All that reaching a model takes, except a key. Save or show it `without_tokens`."""

    name: str = "local"
    endpoint: str | None = None
    adapter: Literal["plain", "xml", "chat", "json"] | None = None
    reply_tokens: int | None = None
    temperature: float | None = None
    context: int | None = None  # this and `thinking` are for local models
    thinking: bool | None = None
    also: tuple[str, ...] = ()  # the names of the other models that members may run on

    def __post_init__(self) -> None:
        if self.endpoint:
            check_endpoint(self.endpoint)
            object.__setattr__(self, "endpoint", full_address(self.name, self.endpoint))

    def __str__(self) -> str:
        names = " and ".join((self.name, *self.also))
        return f"{names} at {without_tokens(self.endpoint)}" if self.endpoint else names

    def others(self) -> list["Model"]:
        """They have this one's endpoint and settings, as far as those apply to them."""
        models = []
        for name in self.also:
            if Model(name).is_local:
                models.append(replace(self, name=name, endpoint=None, also=()))
            else:
                limit = self.reply_tokens and _reply_limit(name, self.reply_tokens)
                models.append(Model(name, self.endpoint, self.adapter, limit, self.temperature))
        return models

    def lms(self, key_variable: str | None = None) -> list[dspy.LM]:
        """This one and the others, or none if it is alone. Its key goes only where it goes for this one."""
        models = [self, *self.others()] if self.also else []
        return [one.lm(key_variable if _same_place(one, self) else None) for one in models]

    def without_tokens(self) -> "Model":
        """Without the parts of the endpoint's path that may be a key."""
        return replace(self, endpoint=self.endpoint and without_tokens(self.endpoint))

    @property
    def lacks_path(self) -> bool:
        return LEFT_OUT in (self.endpoint or "").split("/")

    @property
    def is_local(self) -> bool:
        return self.name == "local" or self.name.startswith("local:")

    @property
    def dspy_name(self) -> str:
        return f"openai/{self.name}" if self.endpoint and not self.name.startswith(PROTOCOLS) else self.name

    @property
    def adapter_name(self) -> str:
        return self.adapter or ("plain" if self.is_local else "xml")

    @property
    def needs_endpoint(self) -> bool:
        """Whether the user has to name it again. A file may come from anyone, so it sends no key, and no row far."""
        is_keyed = any(name.startswith(KEYED_PROTOCOLS) for name in (self.name, *self.also))
        return bool(self.endpoint and (is_keyed or self.without_tokens().lacks_path or not is_in_house(self.endpoint)))

    def with_options(self, args: Namespace) -> "Model":
        """Another model starts afresh: the settings of one need not suit the next."""
        model = self
        if args.model:  # a model that the user names is never looked for at an endpoint that only a file names
            model = replace(self, endpoint=None) if args.model == self.name else Model(args.model)
        given = {name: getattr(args, name) for name in ("endpoint", "adapter", "reply_tokens", "temperature")}
        given["also"] = tuple(dict.fromkeys(name for name in args.also_model if name != model.name)) or None
        if model.is_local:
            given.update(_local_options(args))
        elif _local_options(args) and not Model(getattr(args, "evolver", None) or model.name).is_local:
            raise ConfigError("--context and --thinking are for local models. Set them on the model's server instead.")
        model = replace(model, **{name: value for name, value in given.items() if value is not None})
        if model.reply_tokens is None and _reserves(args) and not model.is_local:
            return replace(model, reply_tokens=_reply_limit(model.name, _REPLY_TOKENS))
        return model

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of its LM."""
        settings: dict[str, Any] = {"max_tokens": self.reply_tokens, "temperature": self.temperature}
        if self.is_local:
            settings.update(_local_options(self))
        if self.endpoint:
            settings.update(api_base=self.endpoint, api_key=_NO_KEY, model_type="chat")
        return {name: value for name, value in settings.items() if value is not None}

    def lm(self, key_variable: str | None = None) -> dspy.LM:
        # The run keeps its own replies. DSPy's cache would mix up two servers that use one model name.
        options = {**self.settings(), "cache": False}
        if self.is_local:
            return self._local_lm(options)
        if key_variable:
            options["api_key"] = _key(key_variable)
        try:
            lm = dspy.LM(self.dspy_name, **options)
        except (ValueError, dspy.LMError) as error:
            raise ConfigError(f"The model {self.dspy_name} cannot be used with these options: {error}") from error
        route = self.endpoint and chat_route(self.name, self.endpoint, options["api_key"])
        return routed(lm, route) if route else lm

    def make_adapter(self) -> dspy.Adapter:
        name = self.adapter_name
        if name == "plain":
            from ...local import PlainAdapter

            return PlainAdapter()
        return {"xml": dspy.XMLAdapter, "chat": dspy.ChatAdapter, "json": dspy.JSONAdapter}[name]()

    def _local_lm(self, options: dict[str, Any]) -> dspy.LM:
        from ...local import LocalLM

        if self.endpoint:
            raise ConfigError("--endpoint needs --model, with the name that the server knows the model by.")
        try:
            require("xllamacpp", "local")
        except MissingExtra as error:
            raise MissingExtra(f"The model is a local one, unless --model names another. {error}") from error
        source = self.name.partition(":")[2]
        return LocalLM(source, **options) if source else LocalLM(**options)


def evolver_lm(task: Model, args: Namespace) -> dspy.LM:
    model = Model(args.evolver or task.name)
    if not model.is_local:
        endpoint = None if args.evolver_endpoint == "none" else args.evolver_endpoint or task.endpoint
        reply_tokens = _reply_limit(model.name, _EVOLVER_TOKENS) if _reserves(args) else None
        model = replace(model, endpoint=endpoint, reply_tokens=reply_tokens)
    elif args.evolver_endpoint not in (None, "none"):
        raise ConfigError("--evolver-endpoint needs --evolver, with the name that the server knows the model by.")
    else:
        model = replace(model, **(_local_options(task) | _local_options(args)))
    # The task model's key goes only where it goes for the task model.
    return model.lm(args.evolver_api_key_env or (args.api_key_env if _same_place(model, task) else None))


def _same_place(model: Model, other: Model) -> bool:
    same_provider = model.name.partition("/")[0] == other.name.partition("/")[0]
    return model.endpoint == other.endpoint and bool(model.endpoint or same_provider)


def check_saved_endpoint(model: Model, args: Namespace) -> None:
    if model.lacks_path:
        raise ConfigError(
            f"The path of the endpoint {model.endpoint} was not saved, since it may hold a key. Give the whole URL "
            "with --endpoint."
        )
    if model.endpoint and not args.endpoint and (args.api_key_env or model.needs_endpoint):
        raise ConfigError(
            "Your key or your rows would go to an endpoint that only a file names. If you trust it, add "
            f"--endpoint {shlex.quote(model.endpoint)}"
        )


def _local_options(source: Namespace | Model) -> dict[str, Any]:
    return {name: value for name in ("context", "thinking") if (value := getattr(source, name, None)) is not None}


def _reserves(args: Namespace) -> bool:
    return bool(args.tokens or args.dollars)


def _reply_limit(name: str, usual: int) -> int:
    """DSPy refuses a low limit for OpenAI's reasoning models."""
    try:
        dspy.LM(name, max_tokens=usual)
    except (ValueError, dspy.LMError):  # if the name is at fault, `Model.lm` says so
        return _REASONING_TOKENS
    return usual


def _key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    # The option's value is not repeated: it may be the key itself.
    raise ConfigError("The key's environment variable is not set. Give its name, as in --api-key-env MY_KEY.")
