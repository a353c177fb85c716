"""Gives mkdocstrings what is not in a docstring: the comments on fields, and some signatures."""

import re
from typing import Any

import griffe

_FIELD = re.compile(r"(?m)^(?:    #: (.*)\n)?    ([a-z]\w*)(?::| =) .*?(?:  # (.*))?$")


class Comments(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            example = r"(?ms)^>>> .*?(?=\n\n|\Z)"
            obj.docstring.value = re.sub(example, r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, agent: Any, **_: Any) -> None:
        if cls.docstring is None:
            return
        source = "\n".join(agent.code.splitlines()[cls.docstring.endlineno : cls.endlineno])
        is_record = "NamedTuple" in map(str, cls.bases)
        fields = [
            f"- `{name}`" + f": {above or beside}" * bool(above or beside)
            for above, name, beside in _FIELD.findall(source)
            if above or beside or is_record
        ]
        cls.docstring.value += "\n\n" + "\n".join(fields)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        if pkg.name == "federated":  # `Run` declares the settings of `Simulation`
            parameters = pkg["simulation.Simulation.__init__"].parameters
            del parameters["settings"]
            for name, field in list(pkg["run.Run"].attributes.items())[2:]:
                if "property" not in field.labels:
                    kind = griffe.ParameterKind.keyword_only
                    own = {"annotation": field.annotation, "default": field.value}
                    parameters.add(griffe.Parameter(name, kind=kind, **own))
