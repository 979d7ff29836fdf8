import re
import sys
from importlib import import_module

import pytest

from samedevice._extras import EXTRAS, needs


def test_a_missing_library_is_named_as_pip_knows_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError, match="needs scikit-learn") as raised, needs("course"):
        import_module("sklearn")
    assert 'pip install ".[course]"' in str(raised.value)


def test_another_missing_module_is_not_blamed_on_the_extra():
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'absent'"), needs("course"):
        import_module("absent")


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_extra_brings_what_the_message_promises_and_it_is_pinned(pytestconfig, extra):
    project = (pytestconfig.rootpath / "pyproject.toml").read_text("utf-8")
    pins = (pytestconfig.rootpath / "constraints.txt").read_text("utf-8")
    declared = re.findall(
        r'"([\w-]+)', re.search(rf"^{extra} = \[(.*?)\]", project, re.M | re.S)[1]
    )
    assert set(EXTRAS[extra].values()) <= set(declared)
    assert [name for name in declared if f"\n{name}==" not in pins] == []
