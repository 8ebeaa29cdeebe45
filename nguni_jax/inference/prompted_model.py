"""A decoder that is prompted with a task's instruction and examples, and has no training for it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nguni_jax.checkpoints.generation_config import only_ids
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import MAX_LENGTH
from nguni_jax.data import prompts
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.decoding.ranking import Choice, shared_ranker
from nguni_jax.inference.chat import Chat
from nguni_jax.inference.decoder_model import DecoderModel
from nguni_jax.inference.text_model import Ids
from nguni_jax.metrics.labels import UNKNOWN, fitted
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint

_USUAL_LENGTHS = {"inputs": 512, "targets": 512}
_CHARACTERS_BEFORE_A_LABEL = 100  # No tokenizer looks further back to split what follows.


class PromptedModel(DecoderModel):
    """It searches greedily, whatever its own settings say, so that all models are asked alike."""

    vocabulary: PieceVocabulary

    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        if stored.config.head != "causal_lm" or not isinstance(stored.vocabulary, PieceVocabulary):
            raise UserError(f"SHOTS is for decoders that continue text, and {stored.name} is not one.")
        if settings.use_chat_template and not stored.vocabulary.chat_template:
            raise UserError(f"USE_CHAT_TEMPLATE is True, and {stored.name} has no chat template.")
        greedy = {
            "num_beams": 1,
            "task_feature_lengths": _USUAL_LENGTHS | dict[str, int](settings.task_feature_lengths.items()),
        }
        super().__init__(
            dataclasses.replace(stored, generation=only_ids(stored.generation)), settings.model_copy(update=greedy)
        )
        self.identity = stored.identity(self.weights_digest)
        self._rules = self._rules.model_copy(update={"line_ends": self.vocabulary.line_ends})
        has_chat = self.vocabulary.chat_template and settings.use_chat_template is not False
        self._chat = Chat(self.vocabulary, self.name) if has_chat else None
        if self._chat and settings.use_chat_template is None:
            # Some base models come with the template of their chat version, whose turns they never learnt to end.
            (conversation,) = self._ids([self._chat.render(["a", "b", "c"])])
            self._chat = None if set(self._rules.stop_ids).isdisjoint(conversation) else self._chat
        self._shots = functools.cache(self._draw_shots)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {"shots": self._settings.shots, "chat_template": self._chat is not None}

    def conditions(self, task: Task) -> dict[str, Any]:
        """Gives the prompt with `{input}` in place of the question, and a signature that covers all of it."""
        settings, prompt = self._settings, self._prompt(task, "{input}")
        seed = f"|seed:{settings.random_seed}" if settings.shots else ""
        chat = "yes" if self._chat else "no"
        return {"prompt": prompt, "prompting": f"shots:{settings.shots}{seed}|chat:{chat}|prompt:{fingerprint(prompt)}"}

    def require_suits(self, task: Task) -> None:
        self.conditions(task)

    def _cut(self, task: Task, texts: Sequence[str]) -> list[str]:
        """Cuts each text to `input_length` tokens. A sentence to tag stays whole, since every word needs a tag."""
        if task.kind == "tagging":
            return list(texts)
        encoded = self.vocabulary.encode_starts(texts, self.input_length + 1)
        return [
            self.vocabulary.decode(ids[: self.input_length]) if len(ids) > self.input_length else text
            for text, ids in zip(texts, encoded, strict=True)
        ]

    def _draw_shots(self, task: Task) -> list[tuple[str, str]]:
        drawn = prompts.draw_shots(task, self._settings.shots or 0, self._settings.random_seed)
        texts = self._cut(task, [example.text for example in drawn])
        return [(text, prompts.written_answer(task, example)) for text, example in zip(texts, drawn, strict=True)]

    def _prompt(self, task: Task, text: str) -> str:
        turns = prompts.Prompt.of(task, self._settings.prompt).turns(self._shots(task), text)
        return self._chat.render(turns) if self._chat else prompts.as_running_text(turns)

    def prompts_for(self, inputs: Sequence[Sequence[str]], task: Task) -> list[str]:
        """Writes the whole prompt for each input, and counts those that are cut."""
        texts = [" ".join(words) for words in inputs]
        shown = self._cut(task, texts)
        self.shortfall.examples += len(texts)
        self.shortfall.cut += sum(map(str.__ne__, texts, shown))
        return [self._prompt(task, text) for text in shown]

    def _ids(self, texts: Sequence[str]) -> list[Ids]:
        if self._chat:
            encoded = self.vocabulary.file.whole.encode_batch_fast(list(texts), add_special_tokens=False)
            return [encoding.ids for encoding in encoded]
        return [[*self.vocabulary.opening, *ids] for ids in self.vocabulary.encode_each(texts)]

    def _prompt_ids(self, texts: Sequence[str]) -> list[Ids]:
        encoded = [ids or [self.vocabulary.special.start] for ids in self._ids(texts)]
        if (longest := max(map(len, encoded), default=0)) > MAX_LENGTH:
            raise UserError(f"A prompt has {longest:,} tokens, and the limit is {MAX_LENGTH:,}. Lower SHOTS.")
        self._count_unknown(UnknownShare.of(np.concatenate([[], *encoded]), self.vocabulary))
        return encoded

    def label_scores(self, texts: Sequence[str], task: Task) -> list[list[float]]:
        """Gives the log-likelihood of each of the task's labels after each prompt.

        As in lm-evaluation-harness, a prompt's last white space goes with the label, whose tokens are those that it
        adds to the prompt's.
        """
        contexts = [text.rstrip() for text in texts]

        @functools.cache
        def continuations(ending: str) -> list[Ids]:
            gap = "" if self._chat else prompts.space_after(ending)
            before, *wholes = self._ids([ending.rstrip(), *(ending + gap + label for label in task.labels)])
            if any(len(ids) <= len(before) for ids in wholes):
                raise UserError(
                    f"A label of {task.name} merges into the prompt's last token. End the prompt otherwise."
                )
            return [ids[len(before) :] for ids in wholes]

        endings = (
            text[max(0, len(context) - _CHARACTERS_BEFORE_A_LABEL) :]
            for text, context in zip(texts, contexts, strict=True)
        )
        choices = list(zip(self._prompt_ids(contexts), map(continuations, endings), strict=True))
        for prompt, labels in choices:
            self._require_room(len(prompt), max(map(len, labels)))
        return self._on_all_hosts(self._rank, choices)

    def _rank(self, choices: Sequence[Choice]) -> list[list[float]]:
        return shared_ranker(self._config, self._mesh, self._compute).log_likelihoods(self._weights, choices)

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        if task is None:
            raise UserError("SHOTS needs a task, which has the prompt and the examples.")
        texts = self.prompts_for(inputs, task)
        if task.kind == "classification":
            return [[task.labels[int(np.argmax(scores))]] for scores in self.label_scores(texts, task)]
        outputs = self.generate_from_ids(self._prompt_ids(texts))
        lines = [self.vocabulary.decode(ids).partition("\n")[0].strip() for ids in outputs]
        if task.kind == "text_to_text":
            return [[line] for line in lines]
        found = ([task.find_label(tag) or UNKNOWN for tag in prompts.read_tags(line)] for line in lines)
        return [fitted(tags, len(words)) for tags, words in zip(found, inputs, strict=True)]
