"""ByT5, mT5, T5 1.1 and T5 1.0."""

from nguni_jax.models.architectures import Architecture
from nguni_jax.models.t5.config import T5Config
from nguni_jax.models.t5.hugging_face import T5Format
from nguni_jax.models.t5.model import build_t5
from nguni_jax.models.t5.noise_schemes import noise_scheme

ARCHITECTURES = [
    Architecture(name="t5", config=T5Config, build=build_t5, transformers=T5Format(), noise_scheme=noise_scheme)
]
