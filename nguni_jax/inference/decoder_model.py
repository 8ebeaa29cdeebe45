"""A decoder, which answers as it was fine-tuned to, or else continues its input."""

from collections.abc import Sequence
from typing import Any

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.pairs import Frame
from nguni_jax.data.task import Task
from nguni_jax.inference.framing import frame_for
from nguni_jax.inference.text_model import Ids, TextModel
from nguni_jax.platform.errors import UserError


class DecoderModel(TextModel):
    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        super().__init__(stored, settings)
        self._separator = stored.task.separator or "" if stored.task else ""

    def frame(self, task: Task | None) -> Frame:
        if task:
            return frame_for(self._config, self.vocabulary, task, self._separator)
        return Frame(input_opening=self.vocabulary.opening, separator=self._separator)

    def conditions(self, task: Task) -> dict[str, Any]:
        return super().conditions(task) | {"separator": self._separator}

    def require_suits(self, task: Task) -> None:
        if not self._separator or task.kind != self.kind:
            raise UserError(
                f"{self.name} has not been fine-tuned for {task.name}. Fine-tune it with finetune.gin, or prompt it "
                "by setting SHOTS, as in --gin.SHOTS=5."
            )
        super().require_suits(task)

    def _tidy(self, text: str) -> str:
        """Leaves a text to continue, and its continuation, with their white space."""
        return text.strip() if self._separator else text

    def _encode(self, texts: Sequence[str], frame: Frame) -> list[Ids]:
        cut_before, encoded = self.shortfall.cut, super()._encode(texts, frame)
        if self.shortfall.cut > cut_before and not self._separator:
            raise UserError(
                f"An input is over {self.input_length:,} tokens, which is the most that {self.name} continues."
            )
        if not all(encoded):
            raise UserError(f"An input has no tokens for {self.name} to continue.")
        return encoded

    def generate_from_ids(
        self, inputs: Sequence[Ids], max_tokens: int | None = None, first: Sequence[int] = ()
    ) -> list[Ids]:
        self._require_room(max(map(len, inputs), default=0), max_tokens or self.output_length)
        return super().generate_from_ids(inputs, max_tokens, first)

    def _require_room(self, prompt: int, answer: int) -> None:
        if prompt + answer > self._config.usable_length:
            raise UserError(
                f"A prompt of {prompt:,} tokens and an answer of up to {answer:,} are more than the "
                f"{self._config.usable_length:,} that {self.name} can hold. Shorten them with fewer SHOTS, "
                "TASK_FEATURE_LENGTHS or --max_new_tokens."
            )
