"""Every example in the docs runs as it is written, and every link, option and name in them exists.

The examples of docs/slicer.md need Slicer's scene, and run in Testing/scene.
"""

import argparse
import json
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from pathlib import Path

import doc_examples
import pytest

import gpmm
from gpmm.cli.main import COMMANDS, main
from gpmm.evaluation.elastix import presets
from gpmm.evaluation.elastix.parameters import parameters
from gpmm.workflows.analyze import METHODS

ROOT = Path(__file__).parents[1]
SITE_ONLY = {"index.md", "changelog.md"}  # They only include other files.
PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/**/*.md")) if page.name not in SITE_ONLY)]
GUIDE = [
    ROOT / f"docs/{name}.md" for name in ("registration", "slicer", "radiotherapy", "segmenting", "priors", "shapes")
]
NEED_SLICER = {"slicer.md", "platforms.md"}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_PROGRAMS_OPTIONS = {"--nthreads"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: name_of(page).removeprefix("docs/"))


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def run_shell(code, names):
    lines = code.replace("\\\n", " ").splitlines()
    if all("pip install" in line for line in lines):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\w+", " ".join(re.findall(r"\[(.*?)\]", code)))) <= set(extras)
    elif all(line.startswith("python benchmarks/") for line in lines):
        for line in lines:
            parse_benchmark(*shlex.split(line, comments=True)[1:])
    elif all(re.fullmatch(r"gpmm [^|&;<>*$]*", line) for line in lines):  # These save the shell's start-ups.
        for line in lines:
            assert main(shlex.split(line, comments=True)[1:]) == 0, line
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], env=os.environ | {"PATH": path}, check=True)


def run_prior(code, names):
    Path("prior.toml").write_text(code, "utf-8")
    doc_examples.write_files("fixed.nrrd")
    assert main(["info", "prior.toml", "--reference", "fixed.nrrd"]) == 0


def read_table(code, names):
    Path("example.csv").write_text(code, "utf-8")
    assert gpmm.io.read_landmarks("example.csv").placed.any()


RULES = {
    "sh": run_shell,
    "python": exec,
    "toml": run_prior,
    "csv": read_table,
    "json": lambda code, _: json.loads(code),
}


def parse_benchmark(script, *words):
    """Run a benchmark until it has accepted its arguments."""

    def parse(parser):
        assert not parser.parse_known_args(words)[1]
        sys.exit(0)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
        patch.setattr(argparse.ArgumentParser, "parse_args", parse)
        patch.syspath_prepend(ROOT / "benchmarks")
        runpy.run_path(ROOT / script, run_name="__main__")


@each([page for page in PAGES if blocks(page) and page.name not in NEED_SLICER])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Elastix takes as long on tiny scans as on real ones, unless it is stopped early.
    brief = parameters(MaximumNumberOfIterations=10, AutomaticParameterEstimation=False, SP_a=1)
    monkeypatch.setattr(presets, "REQUIRED", presets.REQUIRED | brief)
    names = {"gpmm": gpmm}
    unrun = False
    for language, code in blocks(page):
        assert language in RULES, f"no rule runs this block; is its language named?\n{code}"
        if re.search(r"gpmm[ .]compare", code) and not shutil.which("elastix"):
            unrun = True
            continue
        doc_examples.write_files(code)
        RULES[language](code, names)
    if unrun:
        pytest.skip("an example needs elastix on PATH")


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings], link


def test_the_readme_lists_every_page():
    assert [name for name in map(name_of, PAGES[1:]) if name not in prose(PAGES[0])] == []


def test_the_guide_reads_in_twenty_minutes():
    assert sum(len(page.read_text("utf-8").split()) for page in GUIDE) <= 4000


@pytest.mark.parametrize("script", [".github/workflows/test.yml", ".ci/run"])
def test_ci_calls_the_readmes_test_command(script):
    (command,) = [code.strip() for _, code in blocks(PAGES[0]) if "pytest" in code]
    assert command in (ROOT / script).read_text("utf-8")


@cache
def options(*command):
    """Those of `gpmm COMMAND` and all below it, or of a benchmark script."""
    if command and command[0].endswith(".py"):
        return set(OPTION.findall(" ".join(re.findall(r'"(--.*?)"', (ROOT / command[0]).read_text("utf-8")))))
    with redirect_stdout(StringIO()) as shown, suppress(SystemExit):
        main([*command, "--help"])
    below = {(): COMMANDS, ("analyze",): METHODS}.get(command, ())
    return set(OPTION.findall(shown.getvalue())).union(*(options(*command, name) for name in below))


@each(PAGES)
def test_commands_and_options_exist(page):
    scripts = set(re.findall(r"benchmarks/\w+\.py", page.read_text("utf-8")))
    anywhere = options().union(OTHER_PROGRAMS_OPTIONS, *map(options, scripts))
    for span in spans(page):
        allowed = anywhere
        if command := re.match(r"gpmm ([a-z]+)", span):
            assert command[1] in COMMANDS, span
            allowed = options(command[1])
        elif script := re.match(r"(?:python benchmarks/)?(\w+\.py) ", span):
            allowed = options(f"benchmarks/{script[1]}")
        assert set(OPTION.findall(span)) <= allowed, span


@each(PAGES)
def test_names_and_source_files_exist(page):
    for span in spans(page):
        if name := re.match(r"gpmm(?!\.scene)(\.\w+)+", span):
            pkgutil.resolve_name(name[0])
        for file in re.findall(r"(?<![\w/])[\w/]+/\w+\.py\b", span):
            assert (ROOT / file).exists() or (ROOT / "gpmm" / file).exists(), span


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("gpmm/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    names = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8"))}
    assert names
    assert [name for name in names if not (ROOT / name).exists()] == []
