"""The training loop."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from zsg_jax.checkpoints import trained
from zsg_jax.checkpoints.vocabulary import TokenizerJson
from zsg_jax.errors import ZsgError
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import load
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.models.weights import sharding_of
from zsg_jax.observer import Observer
from zsg_jax.pipeline.methods import Constrained
from zsg_jax.pipeline.preparation import TitleFormat, prepare
from zsg_jax.pipeline.running import run
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring import cluster
from zsg_jax.scoring.causal import CausalEngine
from zsg_jax.scoring.engine import on_devices
from zsg_jax.settings import ModelSettings, TrainSettings
from zsg_jax.storage import as_path
from zsg_jax.text.documents import read_json_lines
from zsg_jax.text.prompt_files import json_line
from zsg_jax.text.questions import as_prompt, split_prompt
from zsg_jax.training import steps
from zsg_jax.training.batches import batches
from zsg_jax.training.questions import HELD_OUT_TITLES, Corpus, Sampler
from zsg_jax.training.saving import Saver

LOG = "log.jsonl"
# These may change between a run and its resumption, as they do not change the weights.
FREE_SETTINGS = ("corpus", "out", "evaluate_every", "save_every")
RECENT_STEPS = 50


class LogLine(NamedTuple):
    step: int
    loss: float | None = None
    title_accuracy: float | None = None

    def saved(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Trainer:
    def __init__(self, settings: TrainSettings, observer: Observer):
        if not settings.corpus or not settings.out:
            raise ZsgError("Training needs --corpus, tables with a title and a text, and --out.")
        self.settings, self.observer, self.folder = settings, observer, as_path(settings.out)
        stock = ModelSettings(settings.model, dtype="float32", mesh="model=1", step_tokens=2048)
        with cluster.together() as facts:
            corpus = Corpus(settings)
            observer.note(
                f"{len(corpus.training):,} documents to train on, {len(corpus.held_out):,} held "
                f"out, {corpus.left_out:,} left out as empty or for a long title."
            )
            self.sampler = Sampler(corpus, settings)
            self.recipe = {k: v for k, v in vars(settings).items() if k not in FREE_SETTINGS}
            self.recipe["corpus"] = corpus.fingerprint
            self._refuse_other_recipe()
            facts |= {name: repr(value) for name, value in self.recipe.items()}
            source = find_models(stock)[-1]
            if not source.family.takes_title_training:
                raise ZsgError(f"Title training starts from a stock GPT-2, not {settings.model}.")
        # With a block for each layer on any device, a checkpoint resumes on any other.
        self.stock = load(source, scanned=False)
        if not self.stock.engine.model.config.tied_head:
            raise ZsgError(f"{settings.model} has a head of its own. Training needs a tied one.")
        self.mesh, self.capacity = self.stock.engine.mesh, self.stock.engine.capacity
        self.config, self.weights = steps.segmented(self.stock.engine.model)
        self.format = TitleFormat(source.vocabulary, stock, self.config)
        self.format.max_text_tokens = settings.max_text_tokens
        usual = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        self.skeleton = Gpt2(
            self.config, usual if settings.dtype == "auto" else settings.dtype, False
        )

    def run(self) -> list[LogLine]:
        """Trains on from the folder's latest checkpoint, and returns the log."""
        settings, optimiser = self.settings, steps.make_optimiser(self.settings)
        saver = Saver(self.folder)

        def start(weights: steps.Weights) -> tuple:
            no_total = jax.tree.map(jnp.zeros_like, (jnp.float32(0), weights))
            return weights, optimiser.init(weights), no_total

        weights, state, total = jax.jit(start, out_shardings=sharding_of(self.mesh))(self.weights)
        done, weights, state = saver.restore(weights, state, self.observer)
        if done:
            self.observer.note(f"Resuming after step {done:,}.")
            lines = (LogLine(**line) for _, line in read_json_lines(self.folder / LOG))
            log = [line for line in lines if line.step <= done]
        else:
            log = [self._begin()]
        del self.weights, self.stock

        accumulate, update = steps.make_steps(self.skeleton, optimiser, settings.dropout, self.mesh)
        with self.observer.progress("Training", settings.steps - done) as advance:
            for step in range(done + 1, settings.steps + 1):
                key = jax.random.fold_in(jax.random.key(settings.seed), step)
                requests = self.requests(step)
                parts = batches(requests, self.format.context, self.config, settings, self.capacity)
                for part, batch in enumerate(parts):
                    sent = on_devices(batch, self.mesh)
                    total = accumulate(weights, sent, jax.random.fold_in(key, part), total)
                weights, state, total, loss = update(weights, state, total)
                log.append(self._log_line(step, float(loss), weights, log))
                if step % settings.save_every == 0 or step == settings.steps:
                    with cluster.leader_writing(self.folder / LOG) as file:
                        file.writelines(json_line(line.saved()) for line in log)
                    saver.save(step, weights, state)
                advance(1)
        return log

    def requests(self, step: int) -> list[Request]:
        """Each has its answer as its only option."""
        size = self.settings.batch_size
        prompts = map(self.sampler.prompt, range((step - 1) * size, step * size))
        return [self.format.request(Prompt(p.input, (p.options[p.gold],))) for p in prompts]

    def _begin(self) -> LogLine:
        """Describes the model in its folder, and measures the stock model in its own format."""
        vocabulary = self.format.vocabulary
        assert isinstance(vocabulary, TokenizerJson)
        if cluster.is_leader():
            trained.write_description(self.folder, self.config, vocabulary, self.recipe)

        def with_text_cut(prompt: Prompt) -> Prompt:
            question, text = split_prompt(prompt.input, prompt.options)
            kept = vocabulary.decode(vocabulary.encode(text)[: self.settings.max_text_tokens])
            return prompt._replace(input=as_prompt(question, kept))

        accuracy = _accuracy(self.stock, map(with_text_cut, self.sampler.held_out()))
        self.observer.note(
            f"The stock model picks the right one of {HELD_OUT_TITLES} titles for {accuracy:.1%}."
        )
        return LogLine(0, title_accuracy=accuracy)

    def _log_line(
        self, step: int, loss: float, weights: steps.Weights, log: list[LogLine]
    ) -> LogLine:
        if not math.isfinite(loss):
            raise ZsgError(f"The loss is not finite at step {step}. Try a lower --learning-rate.")
        if step % self.settings.evaluate_every and step < self.settings.steps:
            return LogLine(step, loss)
        model = steps.model_with(self.skeleton, weights, self.mesh)
        scorer = Scorer(CausalEngine(model, self.mesh, self.capacity), self.format)
        accuracy = _accuracy(scorer, self.sampler.held_out())
        losses = [line.loss for line in log if line.loss is not None]
        recent = statistics.fmean([*losses, loss][-RECENT_STEPS:])
        self.observer.note(
            f"Step {step:,}: loss {recent:.3f}, held-out title accuracy {accuracy:.1%}."
        )
        return LogLine(step, loss, accuracy)

    def _refuse_other_recipe(self) -> None:
        folder = self.folder
        if not trained.is_trained(folder):
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise ZsgError(f"{folder} holds other files. Choose another --out.")
        elif any(child.name.startswith("checkpoint_") for child in folder.iterdir()):
            before = trained.read_training(folder)
            changed = [name for name, value in self.recipe.items() if before.get(name) != value]
            if changed:
                listed = "; ".join(f"{name} was {before.get(name)}" for name in changed)
                raise ZsgError(f"{folder} holds another training ({listed}). Choose another --out.")


def _accuracy(scorer: Scorer, prompts: Iterable[Prompt]) -> float:
    prepared = prepare({"the held-out documents": prompts}, scorer.format)
    return statistics.fmean(scored.earned for scored in run(scorer, prepared, Constrained()))
