"""Lays out a conversation with a model's own chat template."""

import datetime
import re
from collections.abc import Sequence

from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.platform.errors import UserError, first_line

_DATE = datetime.date(2025, 1, 1)  # Some templates state today's, which would change a score from day to day.
_WORD_JOINER = "\u2060"


class Chat:
    def __init__(self, vocabulary: PieceVocabulary, model: str) -> None:
        self._template, self._model = vocabulary.chat_template, model
        spelt = {number: token for token, number in vocabulary.special_tokens.items()}
        self._names = {
            "bos_token": spelt.get(vocabulary.special.start, ""),
            "eos_token": spelt.get(vocabulary.special.end, ""),
        }
        self._special = re.compile("|".join(map(re.escape, vocabulary.special_tokens)) or "$^")

    def _as_text(self, turn: str) -> str:
        """Breaks up whatever spells a special token, since the template's own must be read as such."""
        return self._special.sub(lambda found: found[0][0] + _WORD_JOINER + found[0][1:], turn)

    def render(self, turns: Sequence[str]) -> str:
        """Writes the user's and the model's turns in alternation, up to where the model's next would begin."""
        from transformers.utils.chat_template_utils import render_jinja_template  # Slow to import.

        messages = [{"role": ("user", "assistant")[n % 2], "content": self._as_text(x)} for n, x in enumerate(turns)]
        options = {"add_generation_prompt": True, "enable_thinking": False, "strftime_now": _DATE.strftime}
        try:
            return render_jinja_template([messages], chat_template=self._template, **options, **self._names)[0][0]
        except Exception as error:  # A template is a program, and may raise anything.
            raise UserError(
                f"The chat template of {self._model} failed ({first_line(error)}). To do without it, set "
                "USE_CHAT_TEMPLATE = False."
            ) from error
