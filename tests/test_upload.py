"""`t5x export --push_to_hub`, against a stand-in for the hub on loopback."""

import json
from pathlib import Path

import huggingface_hub
import pytest

from tests import support

COMMIT = "/api/models/me/model/commit/main"


@pytest.fixture
def hub(monkeypatch):
    """Holds the repository's `files` and `private` flag, which a test may set, and the `requests` made."""
    state = {"files": [".gitattributes"], "requests": {}}

    def respond(method, path, body):
        state["requests"][path] = body
        if "preupload" in path:
            files = [
                {"path": x["path"], "uploadMode": "regular", "shouldIgnore": False} for x in json.loads(body)["files"]
            ]
            return 200, json.dumps({"files": files}).encode()
        if "/tree/" in path:
            return 200, json.dumps(
                [{"type": "file", "path": x, "size": 1, "oid": "1"} for x in state["files"]]
            ).encode()
        if path == "/api/repos/create":
            asked = json.loads(body)
            state.setdefault("private", bool(asked.get("private") or asked.get("visibility") == "private"))
        answer = {"url": f"{address}/me/model", "commitUrl": f"{address}/me/model/commit/1", "commitOid": "1"}
        answer |= {"id": "me/model", "private": state.get("private")}
        return 200, json.dumps(answer | {"siblings": [{"rfilename": x} for x in state["files"]]}).encode()

    with support.loopback_server(respond) as address:
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield state


def committed(hub, kind):
    lines = map(json.loads, hub["requests"][COMMIT].splitlines())
    return {line["value"]["path"] for line in lines if line["key"] == kind}


def test_uploading_needs_the_flag_and_is_private(t5x, hub, random_byt5):
    t5x("export", random_byt5, "out")
    assert not hub["requests"]
    t5x("export --push_to_hub me/model", random_byt5, "out")
    assert hub["private"]
    assert committed(hub, "file") == {path.name for path in Path("out").iterdir()}


def test_another_model_is_replaced_only_on_request(t5x, hub, random_byt5):
    hub["files"] += ["config.json", "pytorch_model.bin", "spiece.model", "notes.txt"]
    assert "--overwrite" in t5x("export --push_to_hub me/model", random_byt5, "out", fails=True)
    assert COMMIT not in hub["requests"]
    t5x("export --push_to_hub me/model --overwrite", random_byt5, "out")
    assert committed(hub, "deletedFile") == {"pytorch_model.bin", "spiece.model"}


@pytest.mark.parametrize(("private", "flag"), [(False, ""), (True, "--public")])
def test_an_existing_repository_must_be_as_visible_as_asked(private, flag, t5x, hub, random_byt5):
    hub["private"] = private
    assert "--public" in t5x(f"export --push_to_hub me/model {flag}", random_byt5, "out", fails=True)
    assert COMMIT not in hub["requests"]
