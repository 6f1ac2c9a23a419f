"""`zsg train`."""

from zsg_jax.cli.command import Call, command
from zsg_jax.settings import (
    ClusterSettings,
    TrainSettings,
)


@command("train", TrainSettings, ClusterSettings)
def _train(call: Call) -> None:
    """fine-tune GPT-2 to pick titles, as Puri and Catanzaro did"""
    from zsg_jax.training.trainer import Trainer

    settings = call.settings[TrainSettings]
    Trainer(settings, call.observer).run()
    call.observer.note(f"The model is in {settings.out}. Give that folder as --model.")
