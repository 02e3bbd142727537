"""The Hugging Face routes that `hearth pull` uses, on a local port, with faults."""

import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

Request = namedtuple("Request", "path range token")


def is_for_head(request):
    return bool(request.range) and not request.range.endswith("-")


def listed(path, data):
    blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": path, "size": len(data), "oid": blob}
    if path.endswith((".gguf", ".safetensors")):
        entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", cut=None, **headers):
        """With `cut`, the connection drops after that many bytes."""
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def send_file(self, data, cut=None, ranges=True):
        if not ranges or "Range" not in self.headers:
            return self.answer(200, data, cut)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        if start >= len(data):
            return self.answer(416)
        span = f"bytes {start}-{end - 1}/{len(data)}"
        self.answer(206, data[start:end], cut, Content_Range=span)

    def send_listing(self, files, query):
        hub, start = self.server, int(parse_qs(query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "folder"}]
        entries += [listed(path, data) | hub.listing_changes for path, data in files.items()]
        end = start + hub.page_size
        link = f'<{hub.link_host}{urlsplit(self.path).path}?cursor={end}>; rel="next"'
        more = {"Link": link} if entries[end:] else {}
        self.answer(200, json.dumps(entries[start:end]).encode(), **more)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        request = Request(url.path, self.headers["Range"], self.headers["Authorization"])
        hub.requests.append(request)
        is_api = url.path.startswith("/api/models/")
        route = unquote(url.path.removeprefix("/api/models"))
        _, owner, repo, verb, commit, *path = route.split("/")
        commit = hub.heads.get(f"{owner}/{repo}") if commit == "main" else commit
        faults = (
            hub.api_faults if is_api else hub.head_faults if is_for_head(request) else hub.faults
        )
        if commit not in hub.commits:
            self.answer(404)
        elif not is_api:
            (faults.pop(0) if faults else Handler.send_file)(
                self, hub.commits[commit]["/".join(path)]
            )
        elif faults:
            faults.pop(0)(self, None)
        elif verb == "revision":
            self.answer(200, json.dumps({"sha": commit}).encode())
        else:
            self.send_listing(hub.commits[commit], url.query)


class Hub(ThreadingHTTPServer):
    """Each of `faults` answers one request for a file: it is called with the handler and the data.
    `api_faults` does the same for listings, and `head_faults` for the start of a file."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = self.link_host = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.heads, self.listing_changes, self.page_size = {}, {}, {}, 1000
        self.requests, self.faults, self.api_faults, self.head_faults = [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def upload(self, repo, files):
        self.heads[repo] = f"{len(self.commits):040x}"
        self.commits[self.heads[repo]] = files

    def downloads(self):
        return [r for r in self.requests if "/resolve/" in r.path and not is_for_head(r)]

    def head_ranges(self):
        return [r.range for r in self.requests if is_for_head(r)]

    def handle_error(self, request, client_address):
        """A client that hangs up is part of several tests."""

    def __exit__(self, *args):
        self.shutdown()
        super().__exit__(*args)
