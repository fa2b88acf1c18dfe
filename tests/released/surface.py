"""What a release offers, as lines of text that a later release must still give."""

import inspect
import re
from pathlib import Path

import torch

import torch_ext
from torch_ext import launch, pyg

_TOKEN = re.compile(r"""::|\.\.\.|\w+|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\S""")
_SCOPE = re.compile(r"(namespace|struct|class) (?:alignas .* \) )?([\w :]+)$")


def schemas():
    return sorted(
        str(schema)
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("torch_ext::")
    )


def _signature(function):
    """Without annotations, which no call depends on."""
    return [
        [parameter.name, parameter.kind.name.lower()]
        + ([] if parameter.default is parameter.empty else [repr(parameter.default)])
        for parameter in inspect.signature(function).parameters.values()
    ]


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("torch_ext")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    # PyG generates these when a layer is first made.
    return sorted(names - {"propagate", "edge_updater", "collect", "edge_collect"})


def python_names():
    """Each public name, and its parameters if it can be called."""
    found = {}
    for module in [torch_ext, launch, pyg]:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            # A CSR's constructor is private, and a layer's is PyG's.
            is_own = inspect.isfunction(value) or name in ("Aggregation", *launch.__all__)
            found[path] = _signature(value) if is_own and callable(value) else None
            for member in _members(value) if inspect.isclass(value) else []:
                method = getattr(value, member)
                found[f"{path}.{member}"] = _signature(method) if callable(method) else None
    return found


def _declarations(tokens, scope, is_public=True):
    """Consumes one scope's tokens, and yields what it declares in public, without bodies."""
    words, depth = [], 0
    for token in tokens:
        depth += (token in "([") - (token in ")]")
        if depth > 0 or token not in ("{", "}", ";", ":"):
            words.append(token)
        elif token == "}":
            if is_public and words:  # The members of an enum.
                yield from (
                    f"{scope}: {name.strip()}" for name in " ".join(words).rstrip(",").split(",")
                )
            return
        elif token == ":" and words in (["public"], ["private"]):
            is_public, words = words == ["public"], []
        elif token == ":":
            words.append(token)
        else:
            text = " ".join(words)
            opened = _SCOPE.search(text) if token == "{" else None
            starts_public = not opened or opened[1] != "class" or "enum" in words
            inner = _declarations(tokens, f"{scope} {opened[2]}" if opened else "", starts_public)
            inner = list(inner) if token == "{" else []
            if is_public and opened and "detail" not in opened[2]:
                yield from [f"{scope}: {text}", *inner]
            elif is_public and words and not opened:
                # What follows a constructor's colon is part of its body.
                yield f"{scope}: {re.sub(r'[)] : .*', ')', text)}"
            words = []


def header_declarations():
    root, found = Path(torch_ext.get_include()), {}
    for header in sorted(root.rglob("*.h")):
        text = re.sub(r"//.*|/\*.*?\*/|\\\n", "", header.read_text("utf-8"))
        macros = re.findall(r"^#define (TORCH_EXT_(?!DETAIL)\w+(?:\(.*?\))?)", text, re.MULTILINE)
        tokens = iter(_TOKEN.findall(re.sub(r"^#.*", "", text, flags=re.MULTILINE)))
        declared = [line.strip() for line in _declarations(tokens, "")]
        found[str(header.relative_to(root))] = [*sorted(set(macros)), *declared]
    return found
