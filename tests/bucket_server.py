"""A stand-in for Cloud Storage on 127.0.0.1. It cannot copy, rename or compose, so nothing can rely on those."""

import base64
import email
import hashlib
import http.server
import itertools
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

OBJECTS = {}
_uploads, _generations, _lock = {}, itertools.count(1), threading.Lock()


def put(name, data):
    OBJECTS[name] = data, next(_generations)


def _described(name):
    data, generation = OBJECTS[name]
    times = dict.fromkeys(["updated", "timeCreated"], "2027-01-01T00:00:00.000Z")
    digest = base64.b64encode(hashlib.md5(data).digest()).decode()
    facts = {"kind": "storage#object", "bucket": "test", "name": name, "size": str(len(data)), "md5Hash": digest}
    return facts | times | {"generation": str(generation), "metageneration": "1"}


def _listing(query):
    prefix, items, folders = query.get("prefix", ""), [], set()
    for name in sorted(OBJECTS):
        if name.startswith(prefix) and query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff"):
            if query.get("delimiter") and "/" in name[len(prefix) :]:
                folders.add(name[: name.index("/", len(prefix)) + 1])
            else:
                items.append(_described(name))
    return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _unmet(self, name, query):
        generation = str(OBJECTS.get(name, (None, 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {}, {}
        return (304, b"", {}) if query.get("ifGenerationNotMatch") == generation else None

    def _upload(self, query, body):
        name = query.get("name")
        if "upload_id" in query:
            name, data = _uploads[query["upload_id"]]
            data += body
            if self.headers.get("Content-Range", "").endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}
            body = bytes(data)
        elif query["uploadType"] == "resumable":
            _uploads[number := str(len(_uploads))] = name or json.loads(body)["name"], bytearray()
            return 200, {}, {"Location": f"http://{self.headers['Host']}/upload/storage/v1/b/test/o?upload_id={number}"}
        elif query["uploadType"] == "multipart":
            boundary = (
                email.message_from_string(f"Content-Type: {self.headers['Content-Type']}").get_boundary().encode()
            )
            _, facts, data, _ = re.split(rb"(?:^|\r?\n)--" + re.escape(boundary), body)
            facts, body = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in (facts, data))
            name = json.loads(facts)["name"]
        if unmet := self._unmet(name, query):
            return unmet
        put(name, body)
        return 200, _described(name), {}

    def _respond(self, body):
        url = urlsplit(self.path)
        query, found = dict(parse_qsl(url.query)), re.search(r"/b/test(/o)?(?:/([^/]*))?/?$", url.path)
        if not found:
            return 404, {"error": {"message": "Not found", "code": 404}}, {}
        if url.path.startswith("/upload"):
            return self._upload(query, body)
        if not found[1] or not found[2]:
            return 200, _listing(query) if found[1] else {"kind": "storage#bucket", "name": "test"}, {}
        if (name := unquote(found[2])) not in OBJECTS:
            return 404, {"error": {"message": "Not found", "code": 404}}, {}
        if unmet := self._unmet(name, query):
            return unmet
        if self.command == "DELETE":
            del OBJECTS[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, _described(name), {}
        data, generation = OBJECTS[name]
        headers = {"x-goog-generation": generation, "x-goog-stored-content-length": len(data)}
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            start = int(wanted[1]) if wanted[1] else max(0, len(data) - int(wanted[2]))
            part = data[start : int(wanted[2]) + 1 if wanted[1] and wanted[2] else None]
            return 206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}
        return 200, data, headers

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with _lock:
            status, result, headers = self._respond(body)
        if isinstance(result, dict):
            result, headers = json.dumps(result).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(result)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(result)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


def serve():
    """Returns the environment that sends every Google client here, and nowhere else."""
    http.server.ThreadingHTTPServer.request_queue_size = 256
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # A client that has read enough hangs up.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    return {
        **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{host}"),
        **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], host),
        "NO_GCE_CHECK": "true",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        "FSSPEC_GS_TOKEN": "anon",
    }
