"""Rendering as promptsource does it, in a sandbox."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zsg_jax import ZsgError
from zsg_jax.records import Row
from zsg_jax.text.documents import read_json, read_yaml
from zsg_jax.text.template_files import read_templates
from zsg_jax.text.templates import Template

texts = st.text("ab |{}%<&\n'\"é", min_size=1, max_size=20).map(lambda text: f"x{text}y")


def render(body, options="a ||| b", number=0, seed=0, is_p3=False, **fields):
    return Template("t", body, options, is_p3=is_p3).render(
        Row(number, "here", {"label": 1, **fields}), seed
    )


@given(texts, texts)
def test_data_comes_through_as_it_is(text, option):
    prompt = render(
        " {{ text }} ||| {{ answer_choices[label] }}",
        "z ||| {{ nested[0] }}",
        text=text + "|||!",
        nested=[option + "|||!"],
    )
    assert (prompt.input, prompt.options, prompt.gold) == (text + "|||!", ("z", option + "|||!"), 1)


def test_p3_alone_cuts_each_value_of_the_body_at_a_word_past_2048_characters():
    assert len(render("{{ text }}", text="word " * 500).input) == 2499
    prompt = render("{{ text }}/{{ text }}", "{{ text }} ||| b", is_p3=True, text="word " * 500)
    assert prompt.input == "/".join(["word " * 408 + "word..."] * 2)
    assert prompt.shortened and len(prompt.options[0]) == 2499
    assert not render("{{ text }}", is_p3=True, text="x" * 2053).shortened


def test_promptsources_helpers():
    body = "{% for a, b in zip([1, 2], ['x', 'y']) %}{{ a }}{{ b }}{% endfor %}"
    body += " {{ [3, 1, 3, 1, 2] | most_frequent }}"
    assert render(body).input == "1x2y [3, 1]"


@given(st.integers(0, 10**6))
def test_a_random_template_depends_only_on_the_row_and_the_seed(number):
    template = Template("t", "{{ range(1000) | choice }} {{ range(1000) | random }}", "a ||| b")
    rows = [Row(n, "", {"label": 0}) for n in (number, number + 1, number)]
    first, other, again = (template.render(row).input for row in rows)
    assert first == again != other
    assert template.render(rows[0], seed=1).input != first


def test_a_random_template_is_the_same_on_every_python():
    # random.Random("0/5").random() is 0.407...
    assert render("{{ range(1000) | choice }}", number=5).input == "407"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{{ zip }} {{ order.items }} {{ order['keys'] }}", "94107 lamps two"),
        ("{% for key, value in other.items() %}{{ key }}={{ value }}{% endfor %}", "a=1"),
        ("{{ other.keys() }} {{ words | map('upper') }}", "['a'] ['X', 'Y']"),
        ("{{ text[0].upper() ~ text[1:] }} {{ answer_choices[-1] }}", "Cat b"),
    ],
)
def test_a_column_wins_over_a_name_of_jinjas_and_only_data_is_printed(body, expected):
    fields = {"zip": 94107, "order": {"items": "lamps", "keys": "two"}, "other": {"a": 1}}
    assert render(body, **fields, words=["x", "y"], text="cat").input == expected


def test_a_blank_row_is_skipped():
    assert render("{% if keep %}x ||| a{% endif %}", keep=False) is None


@pytest.mark.parametrize(
    ("body", "fields", "message"),
    [
        ("x ||| {{ answer_choices[label] }}", {"label": -1}, "no label"),
        ("x ||| c", {}, "the target 'c' is not among the options"),
        ("{{ premis }} ||| a", {"premise": "p"}, "'premis' is undefined.*Did you mean 'premise'"),
        ("x ||| a ||| b", {}, r"one \|\|\|"),
        ("{{ 1 / 0 }}", {}, "ZeroDivisionError"),
        ("{{ premise }}", {"premise": None}, "missing"),
        ("{% if %}", {}, "not valid"),
        ("{{ text.title }}", {"text": "t"}, "`title` is a function"),
        ("{{ 'a' ~ order.items }}", {"order": {}}, "`items` is a function"),
        ("{{ order['keys'] | upper }}", {"order": {}}, "`keys` is a function"),
        ("{{ '%s' % zip }}", {}, "`zip` is a function"),
        ("{{ [range] }}", {}, "`range` is a function"),
        ("{{ namespace(a=1) }}", {}, "prints a Namespace"),
        ("{% for a in [1] %}{{ loop }}{% endfor %}", {}, "prints a LoopContext"),
        ("{{ text }}", {"text": b"x"}, "prints a bytes"),
        ("{{ texts }}", {"texts": ["a", float("nan")]}, "missing"),
        ("{{ text | join(', ') }}", {"text": "yes;no"}, "takes the text 'yes;no' for a list"),
        ("{{ ', '.join(text) }}", {"text": "yes;no"}, "for a list"),
        ("{% for a in text %}{{ a }}{% endfor %}", {"text": "yes;no"}, "for a list"),
        ("{{ text | choice }}", {"text": "yes;no"}, "for a list"),
        ("{{ text[0] }}", {"text": "[yes, no]"}, "for a list"),
        ("x ||| {{ answer_choices[label - 1] }}", {"label": 0}, "asks for option -1"),
        ("x", {"label": 2}, "class 3, but there are 2 options"),
    ],
)
def test_faults_are_errors(body, fields, message):
    with pytest.raises(ZsgError, match=message):
        render(body, **fields)


@pytest.mark.parametrize(
    "body",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ text.__class__ }}",
        "{{ zip.__init__ }}",
        "{{ '{0.__class__}'.format(text) }}",
        "{{ text | attr('__class__') }}",
        "{% include 'reviews.csv' %}",
        "{% import 'reviews.csv' as x %}",
        "{{ 'x' * 10000000000 }}",
        "{% set l = [1] %}{% for a in range(60) %}{% set _ = l.extend(l) %}{% endfor %}",
        "{{ 9 ** 999999999 }}",
        "{{ text | center(10000000000) }}",
        "{{ text.ljust(10000000000) }}",
        "{{ '%9999999999s' % text }}",
        "{{ '{:>9999999999}'.format(text) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}a long line of plain text{% endfor %}",
        "{% set n = namespace(s='xx') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor "
        "%}",
        "{{ ('x' * 900000) | replace('x', 'y' * 900000) }}",
    ],
)
def test_python_files_and_great_sizes_are_out_of_reach(body):
    with pytest.raises(ZsgError, match=r"refused|may not read other files"):
        render(body, text="t")


def test_yaml_scalars_stay_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_text("\ufeffa: [yes, no, null, 007, 1.0]\r\n", encoding="utf-8")
    assert read_yaml(tmp_path / "a.yaml") == {"a": ["yes", "no", "null", "007", "1.0"]}


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a: 1\nb: !!python/object/apply:os.getcwd []",
            "line 2: the tag .*python.* is not allowed",
        ),
        ("a: " + "[" * 33 + "]" * 33, "32 levels of nesting"),
        (DOUBLING, "500,000 values"),
        ("a: &a x\nb: [" + "*a, " * 1001 + "]", "1,000 aliases"),
        ("a: 1\nb: 2\na: 3", "line 3: 'a' stands twice"),
        ("a: {{ text }} is", "line 1: not valid YAML.*in quotes"),
    ],
    ids=["tag", "nesting", "doubling", "aliases", "twice", "unquoted"],
)
def test_yaml_that_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ZsgError, match=message):
        read_yaml(tmp_path / "a.yaml")


@pytest.mark.parametrize("depth", [33, 100_000])
def test_json_that_is_too_deep_is_refused(tmp_path, depth):
    (tmp_path / "a.json").write_text("[" * depth + "]" * depth)
    with pytest.raises(ZsgError, match="nested more than 32 deep"):
        read_json(tmp_path / "a.json")


def test_class_names_are_not_jinja(tmp_path):
    (tmp_path / "t.yaml").write_text("templates: {one: x}")
    (template,) = read_templates(tmp_path / "t.yaml", ["{{ 1 + 1 }}", "a ||| b"])
    assert template.render(Row(0, "", {"label": 0})).options == ("{{ 1 + 1 }}", "a ||| b")
