"""Prints the top-level BUILD file, from the files that are there."""

from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = """# Made by `make build-file`. Third-party packages come from the Python environment.

load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

licenses(["notice"])
"""


def sources(pattern: str) -> list[str]:
    return sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))


def rule(kind: str, name: str, **attributes: str | Iterable[str]) -> str:
    lines = [f"{kind}(", f'    name = "{name}",']
    for key, value in attributes.items():
        if isinstance(value, str):
            lines.append(f'    {key} = "{value}",')
        elif len(items := list(value)) == 1:
            lines.append(f'    {key} = ["{items[0]}"],')
        else:
            lines += [f"    {key} = [", *(f'        "{item}",' for item in items), "    ],"]
    return "\n".join([*lines, ")\n"])


def text() -> str:
    entry = "tff_fedopt/__main__.py"
    library = [path for path in sources("tff_fedopt/**/*.py") if path != entry]
    tests = sources("tests/**/test_*.py")
    helpers = [path for path in sources("tests/*.py") if path not in tests]
    rules = [
        rule(
            "py_library", "library", srcs=library, data=["tff_fedopt/__init__.pyi"], imports=["."]
        ),
        rule("py_binary", "tff-fedopt", srcs=[entry], main=entry, deps=[":library"]),
    ]
    experiments = sources("experiments/*.py")
    binaries = [path for path in experiments if "__main__" in (ROOT / path).read_text()]
    shared = {"srcs": [path for path in experiments if path not in binaries], "deps": [":library"]}
    data = sources("experiments/flags/*")
    rules.append(
        rule("py_library", "experiment_parts", data=data, imports=["experiments"], **shared)
    )
    for path in binaries:
        rules.append(
            rule("py_binary", Path(path).stem, srcs=[path], main=path, deps=[":experiment_parts"])
        )
    rules.append(
        rule("py_library", "test_helpers", srcs=helpers, imports=["tests"], deps=[":library"])
    )
    for path in tests:
        runner = "tests/run_pytest.py"
        attributes = {"srcs": [runner, path], "args": [path], "deps": [":test_helpers"]}
        rules.append(rule("py_test", Path(path).stem, main=runner, **attributes))
    return "\n".join([HEADER, *rules])


if __name__ == "__main__":
    print(text(), end="")
