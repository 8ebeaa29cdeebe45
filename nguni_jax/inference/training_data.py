"""Finds the labelled data that a model was fine-tuned on, from the records of its runs."""

from collections.abc import Mapping, Sequence

from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.config import registry
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.pairs import Pairs, encode_pairs
from nguni_jax.data.task import Task, digest
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.text_model import TextModel
from nguni_jax.platform.errors import UserError


def _digest_as_recorded(model: DeviceModel, run: RunRecord, tasks: Sequence[Task]) -> str:
    """Computes the digest that the run would record of these tasks' training data."""
    if isinstance(model, TextModel):
        lengths = run.recipe["TASK_FEATURE_LENGTHS"]
        parts = [encode_pairs(task, "train", model.vocabulary, lengths, model.frame(task)) for task in tasks]
        return Pairs.joined(parts).digest()
    splits = ("train", "validation")
    return digest(x for task in tasks for split in splits if task.has(split) for x in task.examples(split))


def fine_tuned_on(model: DeviceModel, own: Mapping[str, OwnTask]) -> list[Task]:
    """Gives the tasks of all the model's fine-tuning runs, or none unless each is at hand as it was trained on."""
    found: dict[str, Task] = {}
    for run in model.history:
        if run.task is None:
            continue
        try:
            part = run.recipe.get("HOLD_OUT"), run.recipe.get("MAX_TRAIN_EXAMPLES"), run.recipe["RANDOM_SEED"]
            tasks = [registry.as_trained_on(x, *part) for x in registry.find_tasks(run.task.name.split(","), own)]
            if not all(task.has("train") for task in tasks):
                return []
            # A name is not enough: the files behind it may have changed since.
            if _digest_as_recorded(model, run, tasks) != run.task.digest.partition("-")[0]:
                return []
        except UserError:  # The task is not declared here, or its files have gone.
            return []
        found |= {task.name: task for task in tasks}
    return list(found.values())
