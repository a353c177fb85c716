"""`make docs`: writes docs/api.md from the docstrings, and docs/flags.md from the flags' help."""

import inspect
import itertools
import re
from pathlib import Path

import surface

DOCS = Path(__file__).parents[2] / "docs"
_API = """# API reference

Everything that `tfgda` and `federated` export. Any other name is private, and may change.
Classes also have the methods of their Keras bases.
`make docs` writes this page from the docstrings."""
_FLAGS = """# Flags

`PROGRAM --helpshort` prints the same. A flag that takes several values is repeated.
`tfgda-sweep` and `tfgda-reproduce` also take the flags of the program that they run.
`make docs` writes this page."""


def _docstring(value):
    """Without examples, and with the arguments and attributes as lists."""
    text = inspect.cleandoc(vars(value).get("__doc__") or "") if inspect.isclass(value) else None
    blocks = (inspect.getdoc(value) or "" if text is None else text).split("\n\n")
    for block in (block for block in blocks if not block.startswith(">>>")):
        heading, _, rest = block.partition("\n")
        if heading in ("Args:", "Attributes:", "Returns:"):
            items = [" ".join(item.split()) for item in re.split(r"\n    (?=\S)", rest)]
            listed = "\n".join(re.sub(r"^([*\w, ]+):", r"- `\1`:", item) for item in items)
            yield listed if heading == "Args:" else f"{heading}\n\n{listed}"
        else:
            yield " ".join(block.split())


def _fields(kind):
    """Those of a named tuple, with the comments beside them."""
    source = inspect.getsource(kind) if hasattr(kind, "_fields") else ""
    return "\n".join(f"- `{n}`: {t}" for n, t in re.findall(r"(?m)^    (\w+): .*  # (.*)", source))


def _member(kind, member):
    if callable(member.value) or isinstance(member.value, property):
        first, *more = _docstring(member.value)
    else:
        comment = re.search(rf"#: (.*)\n\s+{member.name}\b", inspect.getsource(kind))
        first, more = comment[1] if comment else "", []
    details = "".join(re.sub("(?m)^", "  ", f"\n{block}")[2:] for block in more)
    return f"- `.{member.call}`{first and ': '}{first}{details}"


def api():
    blocks = [_API]
    for module, entries in itertools.groupby(surface.EXPORTS, lambda entry: entry.owner):
        blocks.append(f"## {module}")
        for entry in entries:
            members = "\n".join(_member(entry.value, one) for one in surface.members(entry))
            blocks += [f"### {entry.name}", f"`{entry.call}`", *_docstring(entry.value)]
            blocks += [_fields(entry.value), members]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _row(flag):
    text = re.sub(r";\s+repeat this option.*", ".", flag.help, flags=re.DOTALL)
    text = re.sub(r"^<(.*?)>:", lambda match: f"`{match[1].replace('|', '`, `')}`:", text)
    default = " ".join(map(str, flag.default)) if isinstance(flag.default, list) else flag.default
    return f"| `--{flag.name}` | {'' if default is None else default} | {text} |"


def flags():
    blocks = [_FLAGS]
    for program in surface.PROGRAMS:
        rows = "\n".join(map(_row, surface.flags_of(program)))
        blocks += [f"## {program}", f"| Flag | Default | Meaning |\n|---|---|---|\n{rows}"]
    return "\n\n".join(blocks) + "\n"


PAGES = {"api.md": api, "flags.md": flags}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
