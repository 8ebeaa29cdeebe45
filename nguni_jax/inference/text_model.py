"""A model that writes text, or says how likely a given text is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import MAX_LENGTH, SearchSettings
from nguni_jax.data.pairs import Frame
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.decoding.decoder import Decoder, shared_decoder
from nguni_jax.decoding.rules import Rules
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.framing import frame_for
from nguni_jax.models.interfaces import WriterConfig
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError

Ids = list[int]


def _search_for(model: StoredModel, settings: PredictionSettings) -> SearchSettings:
    """Takes each setting from the user, or else from the model, or else from our defaults."""
    chosen = settings.model_dump(include=set(SearchSettings.model_fields), exclude_unset=True)
    if model.generation.get("do_sample") and "num_beams" not in chosen:
        raise UserError(
            f"{model.name} asks for sampling, which is not supported. To search instead, give the number of beams "
            "(--num_beams, or NUM_BEAMS in gin)."
        )
    try:
        return SearchSettings.model_validate({**model.generation, **chosen})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"The {fault['loc'][0]} of {model.name} cannot be used. {fault['msg']}.") from error


class TextModel(DeviceModel):
    kind = "text_to_text"

    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        assert isinstance(stored.config, WriterConfig)
        self._rules, self._search_settings = Rules.of(stored), _search_for(stored, settings)
        super().__init__(stored, settings)
        lengths = stored.text_lengths | dict[str, int](settings.task_feature_lengths.items())
        self.input_length, self.output_length = max(2, lengths["inputs"]), lengths["targets"]
        self._settings, self.vocabulary = settings, stored.vocabulary
        self._trained_prefixes = stored.task.prefixes if stored.task else []
        self._prefixes = self._trained_prefixes if settings.prefix is None else [settings.prefix]
        if settings.prefix is not None:
            self._check_prefix(settings.prefix)
        self._config = stored.config
        if stored.noise and stored.history and not stored.task:
            console.warn(f"{stored.name} has only learnt to fill in spans. Fine-tune it with finetune.gin first.")

    def protocol(self) -> dict[str, Any]:
        search = self._search_settings.model_dump() | self._rules.stated()
        return super().protocol() | {"output_length": self.output_length} | search

    def conditions(self, task: Task) -> dict[str, Any]:
        return {"prefix": task.prefix}

    def frame(self, task: Task | None) -> Frame:
        """Gives what surrounds a task's texts. Those from no task have been given their prefix."""
        return frame_for(self._config, self.vocabulary, task) if task else Frame()

    def _check_prefix(self, prefix: str) -> None:
        if self._trained_prefixes and prefix not in self._trained_prefixes:
            known = " or ".join(map(repr, self._trained_prefixes))
            console.warn(f"{self.name} was trained with the prefix {known}, and is being given {prefix!r}.")

    def require_suits(self, task: Task) -> None:
        super().require_suits(task)
        self._check_prefix(task.prefix)

    def prefix_for(self, text: str) -> str:
        if not self._prefixes or text.startswith(tuple(filter(None, self._prefixes + self._trained_prefixes))):
            return ""
        if "" in self._prefixes:
            return ""
        if len(self._prefixes) > 1:
            raise UserError(
                f"{self.name} expects each input to begin with {' or '.join(map(repr, self._prefixes))}, and "
                f"{text[:40]!r} does not. Begin it so, or give one prefix for all (--prefix, or PREFIX in gin)."
            )
        return self._prefixes[0]

    def _encode(self, texts: Sequence[str], frame: Frame) -> list[Ids]:
        encoded = frame.encode_inputs(texts, self.vocabulary, self.input_length)
        self._count_unknown(UnknownShare.of(encoded.tokens, self.vocabulary))
        self.shortfall.cut += encoded.cut
        return [ids.tolist() for ids in encoded.each()]

    def generate(self, texts: Sequence[str], task: Task | None = None) -> list[Ids]:
        """Gives the ids that follow the start token or the prompt, up to and including EOS."""
        frame = self.frame(task)
        return self.generate_from_ids(self._encode(texts, frame), first=frame.target_opening)

    def generate_from_ids(
        self, inputs: Sequence[Ids], max_tokens: int | None = None, first: Sequence[int] = ()
    ) -> list[Ids]:
        """Searches from each input. `first` may hold the id that every output must begin with."""
        outputs = self._on_all_hosts(self._search, [(ids, max_tokens or self.output_length, first) for ids in inputs])
        endings = {*self._rules.stop_ids, *self._rules.line_ends}
        self.shortfall.capped += sum(ids[-1] not in endings for ids in outputs)
        return outputs

    def _decoder(self, first: Sequence[int] = ()) -> Decoder:
        rules = self._rules.model_copy(update={"forced_bos_token_id": tuple(first)}) if first else self._rules
        return shared_decoder(self._config, self._mesh, self._compute, rules)

    def _search(self, requests: Sequence[tuple[Ids, int, Ids]]) -> list[Ids]:
        if not requests:
            return []
        _, max_tokens, first = requests[0]
        with console.progress() as update:
            outputs = self._decoder(first).generate(
                self._weights,
                [np.array(ids) for ids, *_ in requests],
                beams=self._search_settings.num_beams,
                max_tokens=max_tokens,
                length_penalty=self._search_settings.length_penalty,
                batch_size=self._settings.decode_batch_size,
                on_progress=lambda done: update(done, f"decoded {done / len(requests):.0%}"),
            )
        return [ids.tolist() for ids in outputs]

    def score_ids(self, pairs: Sequence[tuple[Ids, Ids]]) -> list[float]:
        return self._on_all_hosts(self._score, pairs)

    def _score(self, pairs: Sequence[tuple[Ids, Ids]]) -> list[float]:
        inputs, targets = ([np.array(pair[side]) for pair in pairs] for side in (0, 1))
        return self._decoder().log_likelihoods(self._weights, inputs, targets)

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        """An empty input gets an empty text, where the model would make one up."""
        self.shortfall.examples += len(inputs)
        outputs = iter(self.generate([text for (text,) in inputs if text], task))
        return [[self._tidy(self.vocabulary.decode(next(outputs))) if text else ""] for (text,) in inputs]

    def log_likelihoods(
        self, inputs: Sequence[str], targets: Sequence[str], task: Task | None = None
    ) -> list[tuple[float, int]]:
        """The natural logarithm of each whole target's probability, and its number of tokens. Both include EOS."""
        self.shortfall.examples += len(inputs)
        frame = self.frame(task)
        encoded = frame.encode_targets(targets, self.vocabulary, MAX_LENGTH // 4)
        if encoded.cut:
            longest = targets[int(encoded.lengths.argmax())]
            raise UserError(f"The target {longest[:40]!r} is over the limit of {MAX_LENGTH // 4:,} tokens to score.")
        scores = self.score_ids(
            [(x, y.tolist()) for x, y in zip(self._encode(inputs, frame), encoded.each(), strict=True)]
        )
        return list(zip(scores, encoded.lengths.tolist(), strict=True))
