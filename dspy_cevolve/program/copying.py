"""Copies of a program that own their predictors and share everything else."""

import copy
import functools
import types
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import dspy

from .._util.dspy_hooks import follow_own_prompts
from .._util.dspy_internals import set_compiled

M = TypeVar("M", bound=dspy.Module)

_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_CONTAINERS = (list, tuple, dict, set, frozenset)
_RECORDS = frozenset({"history", "callbacks", "demos", "traces", "train"})  # may mention predictors, but run none
_MAX_DEPTH = 4  # containers and helper objects between one module and the next
_SMALL, _LARGE, _PROBE = 100, 10_000, 8


def copy_program(program: M) -> M:
    """A copy with new predictors, frozen ones too, and new voting rules. All else is shared with `program`.

    Bound methods, partials, closures and tools that refer to the program refer to the copy afterwards.
    """
    clone = _Copier(program).copy(program)
    set_compiled(clone, False)
    return clone


def _is_owned(node: Any) -> bool:
    return isinstance(node, dspy.Predict) or getattr(type(node), "copied_with_program", False)


def lms_of(program: dspy.Module) -> list[dspy.BaseLM]:
    return [node for _, node, _ in _walk(program) if isinstance(node, dspy.BaseLM)]


def tools_of(program: dspy.Module) -> list[dspy.Tool]:
    """The `dspy.Tool`s in the program in order of name, without ReAct's own `submit`."""
    tools = {node.name: node for _, node, _ in _walk(program) if isinstance(node, dspy.Tool)}
    return [tools[name] for name in sorted(name for name in tools if name and name != "submit")]


def tool_names(program: dspy.Module) -> list[str]:
    return [tool.name for tool in tools_of(program)]


def all_predictors(program: dspy.Module, opaque: type | tuple[type, ...] = ()) -> dict[str, Any]:
    """Every predictor by its path, whether DSPy sees it or not. An `opaque` module is listed, not entered."""
    kinds = (dspy.Predict, opaque)
    return {path.lstrip(".") or "self": node for path, node, _ in _walk(program, opaque) if isinstance(node, kinds)}


def output_types(program: dspy.Module) -> dict[str, Any]:
    """The annotation of each output field. Where predictors share a name, it is the last one's."""
    signatures = [predictor.signature for predictor in all_predictors(program).values()]
    return {name: field.annotation for signature in signatures for name, field in signature.output_fields.items()}


def _walk(root: Any, opaque: type | tuple[type, ...] = ()) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each object under `root` once, nearest first: its path, itself and its parts."""
    queue, seen = deque([("", root, 0)]), {id(root)}
    while queue:
        path, node, depth = queue.popleft()
        depth = 0 if isinstance(node, dspy.Module) else depth
        parts = [] if depth > _MAX_DEPTH or isinstance(node, opaque) else list(_parts(node, depth))
        yield path, node, [part for _, part in parts]
        for step, part in parts:
            if id(part) not in seen:
                seen.add(id(part))
                queue.append((path + step, part, depth + (2 if _is_helper(node) else 1)))


def _parts(node: Any, depth: int) -> Iterable[tuple[str, Any]]:
    if isinstance(node, _CONTAINERS):
        if _is_data(node):
            return ()
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        return ((f"[{key!r}]", item) for key, item in pairs if type(item) not in _ATOMS)
    named: dict[str, Any] = {}
    if isinstance(node, dspy.Module):
        named = {k: v for k, v in vars(node).items() if not (k in _RECORDS and isinstance(v, list))}
    elif isinstance(node, dspy.Tool):
        named = {"func": node.func}
    elif isinstance(node, types.MethodType):
        named = {"__self__": node.__self__}
    elif isinstance(node, functools.partial):
        named = {"func": node.func, "args": node.args, "keywords": node.keywords}
    elif isinstance(node, types.FunctionType):
        # A list in a closure is state that the function shares with its maker, and must stay shared.
        cells = zip(node.__code__.co_freevars, map(_content, node.__closure__ or ()), strict=True)
        named = {name: value for name, value in cells if callable(value)}
    elif depth <= 2 and _is_helper(node):
        named = vars(node)
    return ((f".{name}", value) for name, value in named.items() if type(value) not in _ATOMS)


def _is_helper(node: Any) -> bool:
    """Whether this is an ordinary Python object, which can be rebuilt from its attributes."""
    plain = type(node).__new__ is object.__new__ or type(node) is types.SimpleNamespace
    return plain and not isinstance(node, dspy.Module | dspy.BaseLM | dspy.Example) and hasattr(node, "__dict__")


def _is_data(container: Any) -> bool:
    """Whether a container can be skipped. A huge one is judged by its two ends, so an index costs nothing."""
    items = container.values() if isinstance(container, dict) else container
    if len(items) <= _LARGE:
        kinds = set(map(type, items))
        if kinds <= _ATOMS:
            return True
        if len(items) <= _SMALL or any(issubclass(kind, dspy.Module | dspy.Tool) for kind in kinds):
            return False
    return not _shows_module(container, _MAX_DEPTH - 1)


def _shows_module(node: Any, depth: int) -> bool:
    if not depth or not isinstance(node, _CONTAINERS):
        return isinstance(node, dspy.Module)
    items = node.values() if isinstance(node, dict) else node
    ends = list(islice(items, _PROBE))
    if len(items) > _PROBE and not isinstance(node, set | frozenset):
        ends += islice(reversed(items), _PROBE)  # type: ignore[arg-type]
    return any(_shows_module(item, depth - 1) for item in ends)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class _Copier:
    """Rebuilds the root, and the objects from which a predictor or a voting rule can be reached."""

    def __init__(self, root: Any) -> None:
        holders, pending = defaultdict(list), []
        for _, node, parts in _walk(root):
            if node is root or _is_owned(node):
                pending.append(node)
            for part in parts:
                holders[id(part)].append(node)
        self.copies: dict[int, Any] = {}
        self.wanted: dict[int, Any] = {}
        while pending:
            node = pending.pop()
            if id(node) not in self.wanted:
                self.wanted[id(node)] = node
                pending += holders[id(node)]

    def copy(self, node: Any) -> Any:
        if id(node) not in self.wanted:
            return node
        if id(node) not in self.copies:
            self.copies[id(node)] = self._rebuild(node)
        return self.copies[id(node)]

    def _rebuild(self, node: Any) -> Any:
        if isinstance(node, dspy.Module):
            return self._module(node)
        if isinstance(node, _CONTAINERS):
            return self._container(node)
        if isinstance(node, types.MethodType):
            return types.MethodType(node.__func__, self.copy(node.__self__))
        if isinstance(node, types.FunctionType):
            return self._function(node)
        if isinstance(node, functools.partial):
            partial = type(node)(self.copy(node.func), *self.copy(node.args), **self.copy(node.keywords))
            vars(partial).update(vars(node))
            return partial
        kind: Any = type(node)
        return self._attributes(node, node.model_copy() if isinstance(node, dspy.Tool) else kind.__new__(kind))

    def _attributes(self, node: Any, clone: Any) -> Any:
        self.copies[id(node)] = clone  # before its parts, which may refer back to it
        vars(clone).update({name: self.copy(value) for name, value in list(vars(node).items())})
        return clone

    def _module(self, node: Any) -> Any:
        state = vars(self._attributes(node, object.__new__(type(node))))
        for name in ("callbacks", "history"):
            if isinstance(state.get(name), list):
                state[name] = list(state[name]) if name == "callbacks" else []
        if isinstance(node, dspy.Predict):
            state.update({name: list(state[name]) for name in ("demos", "traces", "train") if name in state})
            state["config"] = dict(state["config"])
            state["fields"] = copy.deepcopy(state.get("fields", {}))
        follow_own_prompts(self.copies[id(node)])
        return self.copies[id(node)]

    def _container(self, node: Any) -> Any:
        if not isinstance(node, list | dict):
            items = [self.copy(item) for item in node]
            return node._make(items) if hasattr(node, "_make") else type(node)(items)
        clone = self.copies[id(node)] = copy.copy(node)
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            clone[key] = self.copy(item)
        return clone

    def _function(self, node: types.FunctionType) -> types.FunctionType:
        old = node.__closure__ or ()
        new = tuple(types.CellType() if id(_content(cell)) in self.wanted else cell for cell in old)
        clone = types.FunctionType(node.__code__, node.__globals__, node.__name__, node.__defaults__, new)
        self.copies[id(node)] = clone
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
            setattr(clone, name, getattr(node, name))
        vars(clone).update(vars(node))
        for before, after in zip(old, new, strict=True):
            if after is not before:
                after.cell_contents = self.copy(before.cell_contents)
        return clone
