"""What the page says of why a figure is what it is."""

import html
import re
from pathlib import Path

from made_runs import choice, make_run

import zsg_jax
from zsg_jax.records import Prompt, Scored


def page_of(*runs):
    zsg_jax.report(*runs, out="page.html")
    return Path("page.html").read_text()


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def wrong_at(*rows, **margins):
    return [choice(n, n not in rows, margins.get(f"row_{n}", 1)) for n in range(20)]


TEMPLATES = {
    "stuck": wrong_at(*range(1, 20, 2)),
    "best": wrong_at(3, 5, row_5=4),
    "middle": wrong_at(3, 5, 7, 8),
}


def test_templates_are_sorted_drawn_and_marked_if_constant():
    page = page_of(make_run("a", {"x": TEMPLATES | {"empty": []}}))
    lines = re.findall('<details class="template.*?</summary>', page, re.S)
    assert [words(line).split(" ±")[0] for line in lines] == [
        "best 90.0",
        "middle 80.0",
        "stuck always “yes” calibrated: 50.0 50.0",
        "empty no rows",
    ]
    assert [re.search(r"width: ([\d.]+)%", line)[1] for line in lines[:3]] == [
        "90.0",
        "80.0",
        "50.0",
    ]


def test_rows_that_most_templates_get_wrong_are_listed_once():
    page = page_of(make_run("a", {"x": TEMPLATES}))
    own, hard = words(page).split("Rows that most templates get wrong")
    assert hard.startswith(" : 3 of 20, and 2 that all get wrong")
    assert re.findall(r"Question (\d+)\?.*?Wrong under (\d) of 3", hard) == [
        ("5", "3"),
        ("3", "3"),
        ("7", "2"),
    ]
    assert "by 4.00 nats" in hard and "zsg explain a --dataset x --template=best --row 5" in hard
    assert re.findall(r"Question (\d+)\?", own) == ["8", "1", "9", "11"]


def test_runs_on_the_same_rows_share_the_list():
    make_run("a", {"x": TEMPLATES})
    make_run("b", {"x": dict.fromkeys(TEMPLATES, wrong_at(3))})
    make_run("c", {"x": {"best": [choice(0, False)]}}, data={"x": {"data_fingerprint": "c"}})
    text = words(page_of("a", "b", "c"))
    assert text.count("Question 3?") == text.count("Question 5?") == 1
    assert re.search(r"Question 5\?[^?]*a: wrong under 3 of 3[^?]*b: wrong under 0 of 3", text)
    assert "(a, b): 3 of 20" in text and "(c): 1 of 1" in text


def test_free_text_shots_and_subjects():
    def answered(row):
        prompt = Prompt.free_text(f"Capital {row}?", [f"City {row}", "<Town>"], row)
        prompt = prompt._replace(subject=f"s{row % 2}").with_shots(["A solved one.", "Another."])
        return Scored(prompt, None, output="City", f1=2 / 3)

    text = words(page_of(make_run("a", {"qa": list(map(answered, range(4)))})))
    assert "always “City”" in text and "Token F1 66.7" in text and "2 in 4 prompts" in text
    assert (
        "of s1, under “only” [2 shots] Capital 3? Wrote “City”. Right: “City 3” or “<Town>”" in text
    )
    assert "A solved one." not in text and "Subtasks, the best of 2 first" in text
