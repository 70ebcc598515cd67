"""YAML that reads values as their writer meant them."""

import re
from pathlib import Path
from typing import Any

import yaml

from framework.utils.errors import UserError
from framework.utils.files import read_text

MAX_DEPTH = 32
MAX_VALUES = 200_000
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """YAML 1.2 scalars: ``1e-4`` is a number, ``no`` is Norwegian and ``010`` is not octal."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """A class of our own, so that the resolver added below does not change PyYAML's."""


_FLOAT = r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?|[-+]?\.inf"
for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": _FLOAT,
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "python/tuple", _Loader.yaml_constructors[_TAG + "seq"])  # as yaml.dump writes one
# So that a string such as "1e-4" is written with quotes.
_Dumper.add_implicit_resolver(_TAG + "float", re.compile(f"(?:{_FLOAT})$"), None)


def _check_size(text: str, source: str) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    count, open_nodes, anchor_sizes = 0, [], dict[str | None, int]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            anchor_sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            anchor_sizes[anchor] = count - start
        count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > MAX_DEPTH or count > MAX_VALUES:
            raise UserError(f"{source}: the limit is {MAX_DEPTH} levels of nesting and {MAX_VALUES:,} values")


def parse_yaml(text: str, source: str) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source}: invalid YAML: {error}") from None
    except (LookupError, AttributeError, TypeError):  # how PyYAML fails on the likes of `!!bool maybe`
        raise UserError(f"{source}: invalid YAML: a value does not fit its tag") from None


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(path), str(path))
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected lines of 'key: value'")
    return {str(key): value for key, value in content.items()}


def plain(value: Any) -> Any:
    """Turn tuples, paths, arrays and the like into what YAML gives back when it is read."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        value = value.tolist()
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def dump_yaml(content: dict[str, Any]) -> str:
    return yaml.dump(plain(content), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
