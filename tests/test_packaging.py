import importlib
import inspect
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts.reference import PACKAGES
from tests.samples import HELP, PARAPHRASE

PROGRAM = f"""
import hybrid_retriever, langchain_hybrid_retriever
import llama_index.retrievers.hybrid_retriever as llama
from hybrid_retriever.cli.main import main
modules = hybrid_retriever, langchain_hybrid_retriever, llama
assert all("/site/" in module.__file__ for module in modules)
main(["search", {PARAPHRASE!r}, "help.txt"])
"""


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, Path(__file__).parents[1]], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert sum(name.endswith("py.typed") for name in names) == 3
    # Either would hide LlamaIndex's other packages.
    assert not {"llama_index/__init__.py", "llama_index/retrievers/__init__.py"} & set(names)

    (tmp_path / "help.txt").write_text(HELP["returns"])
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment)
    assert output.startswith(b"help.txt:1")


def our_methods(cls):
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isfunction(function) and function.__module__.startswith(PACKAGES):
            yield name


def is_documented(cls, name):
    """An override may leave its docstring to a base class."""
    return any(vars(base)[name].__doc__ for base in cls.__mro__ if name in vars(base))


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring(package):
    module = importlib.import_module(package)
    for name in module.__all__:
        value = getattr(module, name)
        # A dataclass without a docstring is given its signature as one.
        assert value.__doc__ and not value.__doc__.startswith(f"{name}("), name
        for method in our_methods(value) if inspect.isclass(value) else ():
            assert method.startswith("_") or is_documented(value, method), f"{name}.{method}"
