"""The examples, and the code in the README and the docs, as a reader would run them.

Blocks marked `python` or `sh` are executed, and those marked `console` are not. A Python block
that starts with `# flows.py` goes to the agent.
"""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks(page, "python") or blocks(page, "sh")
]


def test_three_agents_archive_this_repository_though_one_is_killed(terminal):
    terminal.start("runyard", "up").said("Serving")
    script, saved = ROOT / "examples/archive/main.py", terminal.folder / "saved"
    output = terminal.run(sys.executable, script, ROOT, saved)

    assert "Killing archiver-2" in output
    assert int(re.search(r"All (\d+) archives match", output)[1]) > 100
    assert (saved / "README.md.tar.gz").exists()
    terminal.run(
        "sh", "-c", 'cd "$0" && sha256sum --quiet --check "$1"', ROOT, saved / "SHA256SUMS"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_works(site, terminal, page):
    python = blocks(page, "python")
    flows = [block for block in python if block.startswith("# flows.py")]
    program = [block for block in python if block not in flows]
    (terminal.folder / "flows.py").write_text("\n".join(flows))
    terminal.environment |= site.settings.environment()
    up = terminal.start("runyard", "up", *["--app=flows"] * bool(flows)).said("Serving")

    terminal.run(sys.executable, "-c", "\n".join(program))
    terminal.run("sh", "-ec", "\n".join(blocks(page, "sh")))
    assert site.yard.runs.list(state="succeeded")
    assert site.yard.runs.list(state="failed") == []
    assert up.process.poll() is None


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
