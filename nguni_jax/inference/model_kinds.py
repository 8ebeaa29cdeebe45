"""Opens a model as the kind that it is."""

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import InferenceSettings, PredictionSettings
from nguni_jax.inference.decoder_model import DecoderModel
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.framing import needs_languages
from nguni_jax.inference.label_model import LabelModel
from nguni_jax.inference.prompted_model import PromptedModel
from nguni_jax.inference.text_model import TextModel
from nguni_jax.inference.translation_model import TranslationModel
from nguni_jax.platform import console, hosts
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint


def load_model(name: str, settings: PredictionSettings) -> DeviceModel:
    return as_its_kind(open_model(name), settings)


def as_its_kind(stored: StoredModel, settings: PredictionSettings) -> DeviceModel:
    translates = needs_languages(stored.config)
    if (settings.source_language or settings.target_language) and not translates:
        raise UserError(f"{stored.name} has no tokens for languages, so it takes no source or target language.")
    if settings.shots is not None:
        return PromptedModel(stored, settings)
    if stored.config.head == "causal_lm":
        return DecoderModel(stored, settings)
    return (TranslationModel if translates else TextModel if stored.config.writes_text else LabelModel)(
        stored, settings
    )


def _require_parts_as_set(stored: StoredModel, settings: InferenceSettings) -> None:
    for name, has_it in ("with_ngrams", bool(stored.ngrams)), ("average_pieces", bool(stored.config.averages_pieces)):
        if name in settings.model_fields_set and getattr(settings, name) not in (None, has_it):
            raise UserError(f"{name.upper()} is decided in training, and for {stored.name} it was {has_it}. Set it so.")


def load_for_command(settings: InferenceSettings) -> DeviceModel:
    stored = hosts.first_then_the_rest(lambda: open_model(settings.model()))
    _require_parts_as_set(stored, settings)
    model = as_its_kind(stored, settings)
    if len(set(hosts.gather(fingerprint(model.identity, model.protocol())))) > 1:
        raise UserError("The hosts do not agree on the model or its settings.")
    console.say(f"Model: {settings.model()}, at step {model.step:,}")
    console.say(f"Settings: {', '.join(f'{name} {value}' for name, value in model.protocol().items())}")
    return model
