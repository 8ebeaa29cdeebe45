"""Gives a model that has a token for each language one for a language that it lacks."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import tokenizers

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.languages import language_token
from nguni_jax.data.vocabularies import PieceVocabulary, tokenizer_file
from nguni_jax.inference.framing import needs_languages
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.platform.errors import UserError


def with_new_languages(model: StoredModel, relatives: Mapping[str, str]) -> StoredModel:
    """Adds each token to the tokenizer, with a copy of the embedding of its relative's."""
    vocabulary = model.vocabulary
    if not (needs_languages(model.config) and isinstance(vocabulary, PieceVocabulary)):
        raise UserError(f"NEW_LANGUAGES would have no effect here, since {model.name} has no tokens for languages.")
    for token in relatives:
        if token in vocabulary.file.index.ids or "_" not in token:
            raise UserError(f"NEW_LANGUAGES takes tokens that the model lacks, spelt like 'nbl_Latn', and not {token}.")
    tokenizer = tokenizers.Tokenizer.from_str(vocabulary.file.text)
    tokenizer.add_special_tokens(list(relatives))
    extended = dataclasses.replace(vocabulary, file=tokenizer_file(tokenizer.to_str()))
    copied = {extended.special_tokens[new]: language_token(old, vocabulary)[1] for new, old in relatives.items()}
    size = max(model.config.vocab_size, extended.size)

    def open_weights() -> NamedArrays:
        for name, weight in model.open_weights():
            if name == "embedding":
                weight = np.pad(np.asarray(weight), ((0, size - weight.shape[0]), (0, 0)))
                weight[list(copied)] = weight[list(copied.values())]
            yield name, weight

    config = dataclasses.replace(model.config, vocab_size=size)
    return dataclasses.replace(model, config=config, vocabulary=extended, open_weights=open_weights)
