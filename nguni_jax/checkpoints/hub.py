"""Downloads a model from the Hugging Face hub in two steps, so that it can be refused before the large one."""

import contextlib
import glob
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub

from nguni_jax.checkpoints import ngram_files, weight_files
from nguni_jax.models import architectures
from nguni_jax.platform.errors import UserError, first_line


@contextlib.contextmanager
def _asking(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        raise UserError(
            f"{repository} is not a folder here, and the Hugging Face hub did not supply a model of that name "
            f"({first_line(error)}). Check the name and the connection. A private model needs `hf auth login`."
        ) from error


def fetch_description(repository: str, revision: str | None = None) -> Path:
    """Fetches the configuration, the tokenizer, any index of shards and any LoRA. The folder's name is their commit."""
    tokenizers = (name for each in architectures.known() for name in each.transformers.tokenizer.older_files)
    patterns = ["*.json", "chat_template.jinja", "adapter_model.safetensors", ngram_files.WEIGHTS_FILE, *tokenizers]
    with _asking(repository):
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))


def fetch_weights(repository: str, folder: Path, require_usable: Callable[[], None]) -> None:
    """Adds one set of weights to the folder, unless it has one that can be read. `require_usable` may forbid that."""
    try:
        weight_files.choose(folder, repository)
        return
    except UserError as error:
        lack = error
    require_usable()
    try:
        with _asking(repository):
            available = huggingface_hub.list_repo_files(repository, revision=folder.name)
    except UserError:
        if isinstance(lack, weight_files.NeedsPyTorch):  # With the hub out of reach, the cached pickle is all there is.
            raise lack from None
        raise
    _, names = weight_files.choose(folder, repository, available)
    with _asking(repository):
        huggingface_hub.snapshot_download(repository, revision=folder.name, allow_patterns=[*map(glob.escape, names)])
