"""Finds and opens the zarr arrays in which Orbax and T5X store a checkpoint."""

import json
from pathlib import Path
from typing import Any

import tensorstore

from nguni_jax.platform.buckets import is_bucket

Spec = dict[str, Any]
"""What TensorStore needs to open one array."""


def store_at(folder: Path) -> dict[str, str]:
    """Describes a folder, on a disk or in a bucket, as a key-value store."""
    if not is_bucket(folder):
        return {"driver": "file", "path": f"{folder.resolve()}/"}
    bucket, _, path = str(folder).removeprefix("gs://").partition("/")
    return {"driver": "gcs", "bucket": bucket, "path": f"{path}/"}


def orbax_specs(folder: Path) -> dict[str, Spec]:
    """Lists the arrays of an Orbax tree, by their keys joined with slashes."""
    metadata = json.loads((folder / "_METADATA").read_bytes())
    is_ocdbt, specs = (folder / "manifest.ocdbt").exists(), dict[str, Spec]()
    for entry in metadata["tree_metadata"].values():
        if not entry["value_metadata"].get("skip_deserialize"):
            keys = [str(key["key"]) for key in entry["key_metadata"]]
            name = ".".join(keys)
            store = {"driver": "ocdbt", "base": store_at(folder), "path": name} if is_ocdbt else store_at(folder / name)
            specs["/".join(keys)] = {"driver": "zarr3" if metadata.get("use_zarr3") else "zarr", "kvstore": store}
    return specs


def open_array(spec: Spec) -> tensorstore.TensorStore:
    # Otherwise a chunk that was lost in a copy would read as zeros.
    return tensorstore.open(spec | {"fill_missing_data_reads": False}, read=True).result()
