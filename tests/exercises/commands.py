"""Run the course's commands in this process, on a small sheet."""

import argparse
import json

import pytest

from samedevice.course._commands import add_commands

nbformat = pytest.importorskip("nbformat")

ANSWER = "x = 1  # starter\n\n### BEGIN SOLUTION\nx = 'secret'\n### END SOLUTION"
CHECK = "assert x != 1\n### BEGIN HIDDEN TESTS\nassert x == 'secret'\n### END HIDDEN TESTS"


def samedevice(*arguments):
    parser = argparse.ArgumentParser()
    add_commands(parser.add_subparsers())
    parsed = parser.parse_args(list(map(str, arguments)))
    return parsed.run(parsed)


def write_solution(path, heading="## 1 · Repair\n\n*2 points*", answer=ANSWER, check=CHECK):
    v4 = nbformat.v4
    cells = [v4.new_code_cell("import math"), v4.new_markdown_cell(heading)]
    cells += [v4.new_code_cell(answer), v4.new_code_cell(check)]
    cells[2].outputs = [v4.new_output("stream", text="secret")]
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(v4.new_notebook(cells=cells), path)


def load(path):
    return json.loads(path.read_bytes())


def sources(path):
    return ["".join(cell["source"]) for cell in load(path)["cells"]]


def edit(path, old, new):
    content = path.read_bytes()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode()))
