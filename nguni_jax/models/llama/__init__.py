"""Llama, Qwen 2 and 3, and Gemma 3's text models, which are one architecture in several configurations."""

from nguni_jax.models.architectures import Architecture
from nguni_jax.models.llama.config import LlamaConfig
from nguni_jax.models.llama.hugging_face import LlamaFormat
from nguni_jax.models.llama.model import Llama

ARCHITECTURES = [Architecture(name="llama", config=LlamaConfig, build=Llama, transformers=LlamaFormat())]
