"""M2M100 and NLLB, which translate between the languages that they have tokens for."""

from nguni_jax.models.architectures import Architecture
from nguni_jax.models.m2m100.config import M2m100Config
from nguni_jax.models.m2m100.hugging_face import M2m100Format
from nguni_jax.models.m2m100.model import M2m100

ARCHITECTURES = [Architecture(name="m2m100", config=M2m100Config, build=M2m100, transformers=M2m100Format())]
