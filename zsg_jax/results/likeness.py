"""Whether two runs' figures for a data set measure the same thing."""

from collections.abc import Sequence

from zsg_jax.errors import counted
from zsg_jax.results.run_folder import Run


def difference(name: str, run: Run, usual: Run) -> str | None:
    """What sets `run` apart from `usual`, or None if they had the same questions."""
    own, other = run.result.datasets[name], usual.result.datasets[name]
    templates = list(own.graded_templates)
    if own.shots != other.shots:
        return f"{counted(own.shots, 'shot')}, not {other.shots}"
    if own.shot_draws != other.shot_draws:
        return f"{counted(own.shot_draws, 'draw')} of shots, not {other.shot_draws}"
    if len(templates) != len(other.graded_templates):
        return f"{counted(len(templates), 'template')}, not {len(other.graded_templates)}"
    if set(templates) != set(other.graded_templates):
        return "other templates"
    if own.examples != other.examples:
        return f"{counted(own.examples, 'row')}, not {other.examples:,}"
    if other_examples(name, templates, run, usual):
        is_same_data = own.data_fingerprint == other.data_fingerprint
        return "another sample of the rows" if is_same_data else "other data"
    is_same_wording = own.templates_fingerprint == other.templates_fingerprint
    is_same_shots = own.shots_fingerprint == other.shots_fingerprint
    if (is_same_wording and is_same_shots) or _same_prompts(name, templates, run, usual):
        return None
    return "other shots" if is_same_wording else "templates in other words"


def other_examples(name: str, templates: Sequence[str], a: Run, b: Run) -> str | None:
    """Why the runs' rows cannot be paired, if they cannot."""
    of_a, of_b = a.result.datasets[name], b.result.datasets[name]
    if of_a.sample_fingerprint != of_b.sample_fingerprint and of_a.rows == of_b.rows:
        seeds = f"{a.result.settings.seed} and {b.result.settings.seed}"
        return f"they took {of_a.examples:,} and {of_b.examples:,} rows, with the seeds {seeds}"
    if of_a.data_fingerprint == of_b.data_fingerprint or _same_prompts(name, templates, a, b):
        return None
    return f"their data differ ({of_a.source} and {of_b.source})"


def ways_of_asking(name: str, run: Run) -> dict[str, str]:
    """The settings that leave the questions as they are, but change how a model is asked them."""
    settings, dataset = run.result.settings, run.result.datasets[name]
    is_free_text = dataset.f1 is not None
    ways: dict[str, object] = {"method": "generate" if is_free_text else settings.method}
    if not run.is_imported:
        ways["input limit"] = dataset.max_input_tokens or settings.max_input_tokens
        ways["option limit"] = settings.max_target_tokens
        ways["chat template"] = "on" if settings.chat_template else "off"
        if ways["method"] == "generate":
            ways["new tokens"] = settings.max_new_tokens or "automatic"
    return {way: str(value) for way, value in ways.items()}


def _same_prompts(name: str, templates: Sequence[str], a: Run, b: Run) -> bool:
    """The same rows may come in another file, or beside other columns."""

    def prompts(run: Run, template: str) -> list[tuple]:
        saved = (scored.prompt for scored in run.scores(name, template))
        return [(prompt.row, prompt.input, prompt.options, prompt.gold) for prompt in saved]

    return all(prompts(a, template) == prompts(b, template) for template in templates)
