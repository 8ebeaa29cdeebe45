"""A model that is told each language by a token."""

from typing import Any

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.languages import language_token
from nguni_jax.data.pairs import Frame
from nguni_jax.data.task import Task
from nguni_jax.inference.framing import direction_of, frame_between
from nguni_jax.inference.text_model import TextModel
from nguni_jax.platform.errors import UserError


class TranslationModel(TextModel):
    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        super().__init__(stored, settings)
        self._trained_directions = stored.task.directions if stored.task else []

    def _direction(self, task: Task | None) -> tuple[str, str]:
        """Takes the task's languages, or else each from the user, or from fine-tuning if that had only one."""
        if task:
            return direction_of(task)
        found = []
        for side, name in enumerate(("source_language", "target_language")):
            trained = {direction[side] for direction in self._trained_directions}
            if not (language := getattr(self._settings, name) or (trained.pop() if len(trained) == 1 else None)):
                raise UserError(
                    f"{self.name} must be told its {name.replace('_', ' ')}: --{name}, or {name.upper()} in gin."
                )
            found.append(language)
        return found[0], found[1]

    def frame(self, task: Task | None) -> Frame:
        return frame_between(*self._direction(task), self.vocabulary)

    def conditions(self, task: Task) -> dict[str, Any]:
        return {"direction": [language_token(language, self.vocabulary)[0] for language in self._direction(task)]}

    def require_suits(self, task: Task) -> None:
        super().require_suits(task)
        self.frame(task)
