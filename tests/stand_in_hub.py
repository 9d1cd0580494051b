"""As much of the Hub's HTTP API as a push and a download use, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"


def git_hash(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


class Repository:
    def __init__(self, private):
        self.private, self.files = private, {}

    @property
    def commit(self):
        return git_hash(repr(sorted(self.files.items())).encode())


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def route(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        allowed = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path.startswith("/blobs/"):
            hub.blobs[hashlib.sha256(body).hexdigest()] = body
            return self.reply({})
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.command == "POST" and not allowed:
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked.get('organization') or 'user'}/{asked['name']}"
            hub.repositories.setdefault(name, Repository(asked.get("private") or asked.get("visibility") == "private"))
            return self.reply({"url": f"{hub.url}/{name}"})

        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+?)(?:\.git)?(?:/(\w+)/([^/]+)(?:/(.*))?)?", path)
        name, action, _, file = match.groups() if match else [None] * 4
        repository = hub.repositories.get(name)
        if not repository or (repository.private and not allowed):
            return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        return getattr(self, f"on_{action or 'revision'}")(name, repository, file, body)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def on_revision(self, name, repository, file, body):
        self.reply({"id": name, "sha": repository.commit, "siblings": [{"rfilename": key} for key in repository.files]})

    def on_tree(self, name, repository, folder, body):
        files = {key: content for key, content in repository.files.items() if key.startswith(folder or "")}
        self.reply(
            [{"type": "file", "path": key, "size": len(data), "oid": git_hash(data)} for key, data in files.items()]
        )

    def on_resolve(self, name, repository, file, body):
        headers = {"X-Repo-Commit": repository.commit}
        if file not in repository.files:
            return self.reply({"error": "Not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        self.reply(repository.files[file], 200, headers | {"ETag": f'"{git_hash(repository.files[file])}"'})

    def on_preupload(self, name, repository, file, body):
        paths = [entry["path"] for entry in json.loads(body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".png")) else "regular" for path in paths}
        self.reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def on_info(self, name, repository, file, body):
        upload = {"actions": {"upload": {"href": f"{self.server.url}/blobs/new"}}}
        self.reply({"objects": [entry | upload for entry in json.loads(body)["objects"]]})

    def on_commit(self, name, repository, file, body):
        for line in map(json.loads, body.splitlines()):
            entry = line["value"]
            if line["key"] == "file":
                repository.files[entry["path"]] = base64.b64decode(entry["content"])
            elif line["key"] == "lfsFile":
                repository.files[entry["path"]] = self.server.blobs[entry["oid"]]
            elif line["key"] == "deletedFile":
                del repository.files[entry["path"]]
        self.reply(
            {"commitOid": repository.commit, "commitUrl": f"{self.server.url}/{name}/commit/{repository.commit}"}
        )


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.url, hub.repositories, hub.blobs, hub.requests = f"http://127.0.0.1:{hub.server_port}", {}, {}, []
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
