"""Matches the many ways in which a language is named, in a user's settings and in a tokenizer."""

import re

from nguni_jax import catalogue
from nguni_jax.data.vocabularies import PieceVocabulary, Vocabulary
from nguni_jax.platform.errors import UserError

_NAMES = catalogue.LANGUAGE_NAMES | {"en": ("en", "eng", "english")}


def language_code(language: str) -> str:
    """Gives the catalogue's code for a language such as `xho_Latn` or `isiXhosa`, or else the user's own code."""
    name = re.split("[-_]", language.lower())[0]
    return next((code for code, names in _NAMES.items() if name in names), name)


def language_token(language: str, vocabulary: Vocabulary) -> tuple[str, int]:
    """Finds the special token that stands for a language, and its id."""
    tokens = vocabulary.special_tokens if isinstance(vocabulary, PieceVocabulary) else {}
    tokens = {token: number for token, number in tokens.items() if not token.startswith("<")}
    if language in tokens:
        return language, tokens[language]

    def matches(token: str) -> bool:
        scripts = {name.partition("_")[2].lower() for name in (token.strip("_"), language)} - {""}
        return language_code(token.strip("_")) == language_code(language) and len(scripts) < 2

    found = list(filter(matches, tokens))
    if len(found) > 1:
        raise UserError(f"The model has several tokens for {language}. Name one of {', '.join(found)}.")
    if not found:
        raise UserError(
            f"The model has no token that matches {language}. Name the language as its tokenizer does, such as "
            f"{', '.join(list(tokens)[:3])}. If it has none, add one in fine-tuning, as in "
            "NEW_LANGUAGES = {'nbl_Latn': 'zu'}."
        )
    return found[0], tokens[found[0]]
