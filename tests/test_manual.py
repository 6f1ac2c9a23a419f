"""The manual's examples run, with tiny models and our own rows in place of the real ones."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT

from zsg_jax.cli.arguments import parse
from zsg_jax.settings.configuration import Configuration

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These are only parsed, as they need a cloud, a download or a model that no test can hold.
TOO_BIG = re.compile(r"gs://|eval --gin_file runs/t\w+\.gin")


@pytest.fixture
def as_tiny(tmp_path, own_data, spiece, t5_folder, gpt2_folder):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(spiece, tmp_path / "spiece.model")
    data = shutil.copytree(own_data, tmp_path / "DATA")
    (data / "ag_news_csv").mkdir()
    (data / "ag_news_csv/test.csv").write_text(
        '"2","Rovers win","A late goal.\\nThe end."\n"3","Shares fall",""\n'
    )
    (tmp_path / "posts.csv").write_text(
        "text,topic\n" + "".join(f"It was {n}.,{('tea', 'rain')[n % 2]}\n" for n in range(40))
    )
    (tmp_path / "titles.csv").write_text(
        "title,text\n" + "".join(f"the {n},It was {n}.\n" for n in range(40))
    )
    return lambda text: re.sub(r"google/flan-t5-\w+", str(t5_folder), text).replace(
        "openai-community/gpt2", str(gpt2_folder)
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("^(zsg |```python)", page.read_text(), re.M)],
    ids=lambda page: page.name,
)
def test_the_examples(page, zsg, as_tiny, t5_folder, gpt2_folder, spiece):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(as_tiny(block), {})
            continue
        for line in re.findall(r"^zsg (.*)", block.replace("\\\n", " "), re.M):
            arguments = shlex.split(as_tiny(line), comments=True)
            command, flags, _ = parse(arguments)
            if TOO_BIG.search(line):
                Configuration(command.settings, flags)
                continue
            if (
                command.name in ("eval", "check", "classify")
                and not flags["model"]
                and "config.gin" not in line
            ):
                arguments += ["--model", t5_folder]
            arguments += {
                "plan": ["--vocabulary", spiece],
                "train": ["--model", gpt2_folder, "--steps", 1, "--held-out", 4],
            }.get(command.name, [])
            zsg(*arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
