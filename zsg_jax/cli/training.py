"""`zsg train`."""

from zsg_jax.cli.command import Call, command
from zsg_jax.settings import (
    ClusterSettings,
    TrainSettings,
)


@command("train", TrainSettings, ClusterSettings)
def _train(call: Call) -> None:
    """fine-tune GPT-2 to classify texts into classes that it has not seen"""
    from zsg_jax.training.recipes import chosen_settings
    from zsg_jax.training.trainer import Trainer

    settings = chosen_settings(call.settings)
    Trainer(settings, call.observer).run()
    call.observer.note(f"The model is in {settings.out}. Give that folder as --model.")
