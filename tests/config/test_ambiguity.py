from pathlib import Path

import pytest

from canter import CanterError
from canter.config.config import read_settings
from canter.config.yaml_files import read_file, read_option, to_yaml
from canter.unity.read_config import read_unity_config


def from_file(name, typed):
    Path("a.yaml").write_text(f"{name}: {typed}\n")
    return read_settings(read_file("a.yaml"), "a.yaml")[name]


def from_flag(name, typed):
    return read_settings({name: typed.split() if name == "hidden" else typed})[name]


def option_from_file(typed):
    return from_file("env_option", f"\n  size: {typed}")["size"]


def option_from_flag(typed):
    return read_option(f"size={typed}")[1]


@pytest.mark.parametrize("read", [from_file, from_flag])
@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *(("steps", each) for each in ("100.000", "1.000", "1.500", "1.000.000", "100,000")),
        *(("steps", each) for each in ("100.000k", "1.250M", "1,500k")),
        *(("hidden", each) for each in ("[1,024]", "[1,024, 512]", "[512,1,024]", "[1,500]")),
        *(("hidden", each) for each in ("[10,000]", "[1.024]", "[1.000, 64]", "1 024", "2,048")),
        ("target_return", "-1.500"),
        ("env_timeout", "1.000"),
    ],
)
def test_a_setting_with_two_readings_is_refused(read, name, typed):
    with pytest.raises(CanterError, match="ambiguous"):
        read(name, typed)


@pytest.mark.parametrize("read", [from_file, from_flag])
@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("hidden", "[64,64]", (64, 64)),
        ("hidden", "[64,128,256]", (64, 128, 256)),
        ("hidden", "[1, 500]", (1, 500)),
        ("steps", "1e6", 10**6),
        ("steps", "1.5M", 1_500_000),
        ("steps", "0.125M", 125_000),
        ("steps", "100000.0", 100_000),
        ("steps", "1000.000", 1000),
        ("gamma", "0.995", 0.995),
        ("gamma", "1.000", 1.0),
        ("value_weight", "1.500", 1.5),
        ("target_return", "195.125", 195.125),
    ],
)
def test_a_setting_with_one_reading_is_taken(read, name, typed, value):
    assert repr(read(name, typed)) == repr(value)


def test_the_message_has_the_line_and_both_readings():
    with pytest.raises(CanterError, match=r"a.yaml, line 1: steps: 100\.000 .* 100000 or 100\.$"):
        from_file("steps", "100.000")


@pytest.mark.parametrize("read", [option_from_file, option_from_flag])
def test_env_options(read):
    for typed in ("1.000", "2.500.000", "[1,024]", "[[2, 1.500]]", "{a: 1,000}", "{a: 1,5}"):
        with pytest.raises(CanterError, match="ambiguous"):
            read(typed)
    taken = {"3.142": 3.142, "9.810": 9.81, "0.500": 0.5, "[1,100]": [1, 100], "[1,0.5]": [1, 0.5]}
    taken |= {"'1.000'": "1.000", "'1.000.000'": "1.000.000", "10.100.100.200": "10.100.100.200"}
    for typed, value in taken.items():
        assert read(typed) == value
        Path("b.yaml").write_text(to_yaml({"env_option": {"size": value}}))
        assert read_file("b.yaml") == {"env_option": {"size": value}}


def test_a_unity_config():
    Path("a.yaml").write_text("behaviors:\n  Ball:\n    max_steps: 500.000\n")
    with pytest.raises(CanterError, match=r"behaviors\.Ball\.max_steps: 500\.000 is ambiguous"):
        read_unity_config("a.yaml", {})
    Path("a.yaml").write_text("environment_parameters:\n  mass: 1.500\n")
    assert read_unity_config("a.yaml", {}).parameters["mass"][0].sampler[1] == (1.5,)
