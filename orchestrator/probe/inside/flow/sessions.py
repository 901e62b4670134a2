"""Follows ONNX Runtime. A session's run is a model's call, and a detailed replay also gets every node's result."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from typing import Any, Iterator

from ..process.trace import guarded
from . import arrays
from .graph import Flow

# Field numbers of onnx.proto.
_GRAPH, _NODE, _OUTPUT = 7, 1, 12
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_TYPE = 1, 2, 3, 4


class Sessions:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._opened: Any = weakref.WeakKeyDictionary()

    def follow(self, runtime: Any) -> None:
        self._runtime, flow, kind = runtime, self._flow, runtime.InferenceSession
        create, self._run = kind.__init__, kind.run

        @functools.wraps(create)
        def initialize(session: Any, path_or_bytes: Any, *args: Any, **kwargs: Any) -> None:
            create(session, path_or_bytes, *args, **kwargs)
            if flow.orders.get("detailed"):
                with contextlib.suppress(Exception):  # such as a model in another format, which then has no nodes
                    self._opened[session] = self._open_up(path_or_bytes, create)

        @functools.wraps(self._run)
        def run(session: Any, output_names: Any, input_feed: Any, *args: Any, **kwargs: Any) -> Any:
            results = self._run(session, output_names, input_feed, *args, **kwargs)
            names = output_names or [each.name for each in session.get_outputs()]
            return (flow.is_on and self._note_call(session, input_feed, dict(zip(names, results)))) or results

        kind.__init__, kind.run = initialize, run

    def _open_up(self, model: Any, create: Any) -> tuple[Any, list[dict[int, list[str]]]]:
        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        if not isinstance(model, bytes):
            folder = os.path.dirname(os.path.realpath(model))
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            with open(model, "rb") as file:
                model = file.read()
        graph = next(content for number, content in _fields(memoryview(model)) if number == _GRAPH)
        nodes = [_texts(content) for number, content in _fields(graph) if number == _NODE]
        names = {name for node in nodes for name in (*node[_NODE_INPUT], *node[_NODE_OUTPUT]) if name}
        names -= {_texts(content)[1][0] for number, content in _fields(graph) if number == _OUTPUT}
        # A second graph at a message's end is merged into the first.
        more = _field(_GRAPH, b"".join(_field(_OUTPUT, _field(1, name.encode())) for name in sorted(names)))
        session = object.__new__(self._runtime.InferenceSession)
        create(session, model + more, options, providers=["CPUExecutionProvider"])
        return session, nodes

    @guarded
    def _note_call(self, session: Any, feed: dict[str, Any], results: dict[str, Any]) -> list[Any]:
        flow = self._flow
        flow.mention("onnx")
        site, outputs = flow.places.here(), {}
        fed = {name: flow.known(each, site) for name, each in feed.items() if arrays.is_array(each)}
        flow.call, flow.calls = flow.calls, flow.calls + 1
        made = self._node_values(self._opened[session], feed, fed, site) if session in self._opened else {}
        for name, result in results.items():
            if arrays.is_array(result):
                results[name] = result = flow.disturbed(result, "output")
                value = flow.add(result, "output", [made[name]] if name in made else list(fed.values()), site)
                flow.by_content[arrays.content_key(result)] = outputs[f"[{name!r}]"] = value
        integers = {key: feed[key].tolist() for key in fed if not arrays.is_float(feed[key]) and 0 < feed[key].ndim < 3}
        facts = {"outputs": outputs, "integers": integers, "is_blind": flow.is_full, "is_training": False}
        flow.note(
            "call", step=flow.call, model="the ONNX model", site=site, values=[fed[key] for key in integers], **facts
        )
        flow.call = None
        return list(results.values())

    def _node_values(self, opened: Any, feed: Any, fed: dict[str, int], site: Any) -> dict[str, int]:
        session, nodes = opened
        found = dict(zip((each.name for each in session.get_outputs()), self._run(session, None, feed)))
        values = dict(fed)
        for node in nodes if not self._flow.is_full else ():
            for name in node[_NODE_INPUT]:
                if name not in values and arrays.is_array(found.get(name)):
                    values[name] = self._flow.add(found[name], "leaf", (), site, node=name)
            inputs = [values[name] for name in node[_NODE_INPUT] if name in values]
            for name in node[_NODE_OUTPUT]:
                if arrays.is_array(found.get(name)):
                    label = "".join(node[_NODE_NAME]) or name
                    values[name] = self._flow.add(found[name], node[_NODE_TYPE][0], inputs, site, node=label)
        return values


def _texts(message: memoryview) -> dict[int, list[str]]:
    fields = list(_fields(message))
    return {at: [bytes(each).decode(errors="replace") for number, each in fields if number == at] for at in range(1, 5)}


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Those that have a length. The script's environment needn't have the onnx package, or protobuf."""
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
            if message[at - 1] < 128:
                return value

    while at < len(message):
        field, kind = divmod(number(), 8)
        length = {1: 8, 5: 4}.get(kind) or number() * (kind == 2)
        if kind == 2:
            yield field, message[at : at + length]
        at += length


def _field(number: int, content: bytes) -> bytes:
    digits = [len(content) >> shift & 127 for shift in range(0, max(len(content).bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]]) + content
