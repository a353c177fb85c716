"""Lets mkdocstrings show the comments on a class's fields, and its doctests as code."""

import re
from typing import Any

import griffe


class Comments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, agent: Any, **_: Any) -> None:
        lines = agent.code.splitlines()
        above = re.fullmatch(r"\s*#: (.*)", lines[attr.lineno - 2])
        beside = re.fullmatch(r"    \w+: .*  # (.*)", lines[attr.lineno - 1])
        if comment := above or beside:
            attr.docstring = griffe.Docstring(comment[1], parent=attr)

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            example = r"(?ms)^>>> .*?(?=\n\n|\Z)"
            obj.docstring.value = re.sub(example, r"```pycon\n\g<0>\n```", obj.docstring.value)
