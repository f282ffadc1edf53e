"""Prints docs/reference.md, from the docstrings of the public names."""

import annotationlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import tff_fedopt

HEADER = """# Python reference

To learn the interface, start with [the walk-through](walkthrough.md). This page is made from the
docstrings, by `make reference`. In the rules, `x` is the server's model, `y_i` a client's after
local training, and `g` the weighted mean of the `x - y_i`.

The examples assume these names:

```python
{}```
"""
SETUP = """import tff_fedopt

import keras
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

x, y = np.ones((4, 3), "float32"), np.ones((4, 1), "float32")
clients = {"a": (x, y), "b": (-x, -y)}
batches = [tff_fedopt.Batches.of(arrays, batch_size=2) for arrays in clients.values()]


def model_fn():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    loss = keras.losses.MeanSquaredError()
    return tff_fedopt.from_keras_model(model, loss, batches[0].element_spec)
"""
_OUR_OWN_USE = {
    "Adaptive",
    "PlainSgd",
    "Scheduled",
    "check_optimizer",
    "scale_learning_rate",
    "epsilons",
}


def public() -> Iterator[tuple[str, Any]]:
    """Each function and class, by its name under `tff_fedopt`."""
    members = {name: getattr(tff_fedopt, name) for name in tff_fedopt.__all__}
    modules = {name: members.pop(name) for name in list(members) if inspect.ismodule(members[name])}
    yield from members.items()
    for place, module in modules.items():
        for name, member in sorted(vars(module).items()):
            is_code = inspect.isfunction(member) or inspect.isclass(member)
            is_own = is_code and member.__module__.startswith(module.__name__)
            if is_own and not (name.startswith("_") or name in _OUR_OWN_USE):
                yield f"{place}.{name}", member


def _signature(member: Any) -> str:
    """Without types, which an editor shows."""
    if inspect.isclass(member) and issubclass(member, Exception):
        return ""
    signature = inspect.signature(member, annotation_format=annotationlib.Format.STRING)
    bare = [
        p.replace(
            annotation=p.empty,
            default=... if callable(getattr(p.default, "next", 0)) else p.default,
        )
        for p in signature.parameters.values()
        if p.name != "self"
    ]
    text = str(inspect.Signature(bare))
    return re.sub(r"<.*?>|Ellipsis", "...", text)


def _section(text: str) -> str:
    title, _, body = text.partition("\n")
    body = textwrap.dedent(body)
    if title == "Example:":
        return f"```pycon\n{body}\n```"
    if title in ("Args:", "Attributes:", "Raises:"):
        return "Raises:\n\n" * (title == "Raises:") + re.sub(r"(?m)^(\S+):", r"- `\1`:", body)
    return f"Returns: {body}" if title == "Returns:" else text


def _entry(name: str, member: Any, level: int) -> str:
    text = re.sub(r"https://\S+", r"<\g<0>>", inspect.getdoc(member) or "")
    call = textwrap.fill(
        name.rpartition(".")[2] + _signature(member), 100, subsequent_indent="    "
    )
    parts = [f"{'#' * level} {name}", f"```\n{call}\n```", *map(_section, text.split("\n\n"))]
    return "\n\n".join(parts) + "\n"


def text() -> str:
    entries = [HEADER.format(SETUP)]
    for name, member in public():
        entries.append(_entry(name, member, 2))
        if name in ("Batches", "client_work.Correction"):
            methods = [m for m in vars(member) if inspect.isroutine(getattr(member, m))]
            documented = [m for m in methods if m[0] != "_" and getattr(member, m).__doc__]
            entries += [_entry(f"{name}.{m}", getattr(member, m), 3) for m in documented]
    return "\n".join(entries)


if __name__ == "__main__":
    print(text(), end="")
