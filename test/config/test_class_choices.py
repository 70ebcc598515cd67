import argparse
from typing import Literal

import pytest

from framework import ClassChoices, UserError


class Base:
    pass


class Part(Base):
    def __init__(
        self,
        input_size: int,
        width: int = 4,
        rate: float = 0.1,
        limit: float | None = 1.0,
        shape: tuple[int, int] = (1, 2),
        kind: Literal["none", "some"] = "some",
        flag: bool = False,
    ):
        if width < 0:
            raise ValueError("width cannot be negative")
        self.settings = locals()


class Child(Part):
    def __init__(self, depth: int = 1, **others):
        super().__init__(**others)


def build(*words):
    choices = ClassChoices("part", classes=dict(one=Part, child=Child), type_check=Base, default="one")
    parser = argparse.ArgumentParser()
    choices.add_arguments(parser)
    return choices.build(parser.parse_args(words), input_size=3)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("rate=1e-4", 1e-4),
        ("rate=1", 1),
        ("width='2'", 2),
        ("width=1e3", 1000),
        ("limit=none", None),
        ("limit=None", None),
        ("limit=null", None),
        ("kind=none", "none"),
        ("shape=[3, 4]", (3, 4)),
        ("flag=yes", True),
        ("flag=False", False),
    ],
)
def test_values_mean_what_their_writer_meant(setting, expected):
    assert build("--part_conf", setting).settings[setting.partition("=")[0]] == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("widht=3", "Did you mean 'width'"),
        ("width=wide", "width must be int"),
        ("width=true", "width must be int"),
        ("width=1.5", "width must be int"),
        ("width=none", "width must be int"),
        ("shape=[1, a]", "shape must be"),
        ("kind=other", "kind must be"),
        ("input_size=5", "set by the task"),
        ("width=-1", "part_conf: width cannot be negative"),
        ("width", "expected key=value"),
    ],
)
def test_wrong_settings_are_named(setting, message):
    with pytest.raises(UserError, match=message):
        build("--part_conf", setting)


def test_a_subclass_is_checked_against_the_keys_that_it_passes_on():
    assert build("--part", "child", "--part_conf", "{depth: 2, width: 7}").settings["width"] == 7
    with pytest.raises(UserError, match="Did you mean 'width'"):
        build("--part", "child", "--part_conf", "widht=7")


def test_registering_checks_the_name_and_the_base_class():
    choices = ClassChoices("part", classes=dict(lazy="collections:Counter"), type_check=Base)
    assert choices.register("Mine")(Part) is Part
    assert choices.choices() == ["lazy", "mine", None]
    assert choices.get_class("mine") is Part and choices.get_class("none") is None
    with pytest.raises(ValueError, match="taken"):
        choices.register("mine")(Child)
    with pytest.raises(TypeError, match="must inherit Base"):
        choices.get_class("lazy")
    with pytest.raises(UserError, match="Did you mean 'mine'"):
        choices.get_class("mien")
