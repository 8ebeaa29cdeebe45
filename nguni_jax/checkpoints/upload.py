"""Uploads an export to the Hugging Face hub, without replacing or publishing more than the user asked."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub

from nguni_jax.checkpoints import ngram_files
from nguni_jax.platform.errors import UserError, first_line

# An earlier model's files that Transformers would read in place of the new ones, or along with them.
_STALE = [
    "model*.safetensors",
    "pytorch_model*.bin",
    "*.index.json",
    "flax_model*.msgpack",
    "tf_model*.h5",
    "adapter_*",
    "config.json",
    "generation_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "*.model",
    "vocab.*",
    "merges.txt",
    ngram_files.WEIGHTS_FILE,
    ngram_files.CODE_FILE,
]


@contextlib.contextmanager
def _asking(folder: Path, repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        raise UserError(
            f"The export is in {folder}, but uploading it to {repository} failed ({first_line(error)}). "
            "Check the name, and log in with `hf auth login`."
        ) from error


def upload(folder: Path, repository: str, *, public: bool, overwrite: bool) -> str:
    """Commits an export to the hub, and returns its address. A new repository is private unless `public`."""
    hub = huggingface_hub.HfApi()
    with _asking(folder, repository):
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        found = hub.model_info(address.repo_id)
    not_sent = f"The export is in {folder}, but was not uploaded, because {address.repo_id}"
    if not public and not found.private:
        raise UserError(f"{not_sent} is public. Add --public to publish the model there, or name a new repository.")
    if public and found.private:
        raise UserError(f"{not_sent} is private, and may hold more than this model. Leave out --public.")
    if not overwrite and (held := [x.rfilename for x in found.siblings or () if x.rfilename != ".gitattributes"]):
        raise UserError(f"{not_sent} already holds {held[0]}. Add --overwrite to replace its model and its card.")
    with _asking(folder, repository):
        hub.upload_folder(repo_id=address.repo_id, folder_path=folder, delete_patterns=_STALE if overwrite else None)
    return str(address)
