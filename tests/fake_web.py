"""One server on loopback for the Hugging Face hub and for the publishers, with faults to order.

A file's address is `<host>/<path>`, as under ZSG_MIRROR.
"""

import contextlib
import hashlib
import http.server
import itertools
import re
import threading
from urllib.parse import unquote

HUB = "huggingface.co"


class Site(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.commits, self.faults = {}, {}, []
        # Sizes that a HEAD claims in place of the true ones.
        self.sizes = {}
        # The method, the address and the headers of each.
        self.requests = []
        url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "ZSG_MIRROR": url,
            "HF_ENDPOINT": f"{url}/{HUB}",
            "ZSG_CACHE": str(folder / "cache"),
            "HF_HUB_CACHE": str(folder / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        }

    def add_model(self, repository, folder, branch="main"):
        """Returns the commit."""
        files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits[repository, branch] = commit
        for name, content in files.items():
            self.files[f"{HUB}/{repository}/resolve/{commit}/{name}"] = content
        return commit

    def fail(self, pattern, fault, times=None):
        """The next requests that match, as in "GET host/path", get `fault`: a status, "hang up"
        before the answer or "break" in the middle of it."""
        faults = itertools.repeat(fault) if times is None else iter([fault] * times)
        self.faults.append((pattern, faults))

    def asked(self, pattern):
        lines = (f"{method} {address}" for method, address, _ in self.requests)
        return [line for line in lines if re.search(pattern, line)]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site, address, headers = self.server, unquote(self.path[1:]), {}
        site.requests.append((self.command, address, self.headers))
        line = f"{self.command} {address}"
        due = (next(faults, None) for pattern, faults in site.faults if re.search(pattern, line))
        fault = next(filter(None, due), None)
        if fault == "hang up":
            return None
        if isinstance(fault, int):
            return self.reply(fault, b"", {"Retry-After": 7} if fault == 429 else {})
        if place := re.fullmatch(rf"{HUB}/(.+)/resolve/([^/]+)/(.+)", address):
            commit = site.commits.get((place[1], place[2]), place[2])
            address = f"{HUB}/{place[1]}/resolve/{commit}/{place[3]}"
            headers["X-Repo-Commit"] = commit
        if address not in site.files:
            # As a mirror says it, without the hub's X-Error-Code.
            return self.reply(404, b"", {})
        content, status = site.files[address], 200
        headers["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        if self.command == "HEAD" and address in site.sizes:
            headers["X-Linked-Size"] = site.sizes[address]
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, size = int(asked[1]), len(content)
            content, status = content[first : int(asked[2] or size) + 1], 206
            headers["Content-Range"] = f"bytes {first}-{first + len(content) - 1}/{size}"
        return self.reply(status, content, headers, is_broken=fault == "break")

    do_HEAD = do_GET

    def reply(self, status, content, headers, is_broken=False):
        self.send_response(status)
        for header in {"Content-Length": len(content), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if is_broken else content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    with Site(folder) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()
