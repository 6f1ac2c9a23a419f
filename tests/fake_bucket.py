"""A stand-in for Cloud Storage on loopback. Objects are read, listed, deleted and uploaded whole:
it can neither append nor rename."""

import contextlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        """`server.fault(method, path)` may give a status and a message, or 0 to hang up."""
        if not super().parse_request():
            return False
        fault = self.server.fault(self.command, unquote(self.path))
        if fault is None:
            return True
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault:
            self.reply(fault[0], {"error": {"code": fault[0], "message": fault[1]}})
        else:
            self.close_connection = True
        return False

    def do_DELETE(self):
        name = unquote(urlsplit(self.path).path.partition("/o/")[2])
        self.reply(404 if self.server.objects.pop(name, None) is None else 200, {})

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        if not name:
            prefix = query.get("prefix", "")
            below = [name[len(prefix) :] for name in objects if name.startswith(prefix)]
            folders = {prefix + rest.partition("/")[0] + "/" for rest in below if "/" in rest}
            items = [
                self.about(prefix + rest)
                for rest in below
                if "/" not in rest or "delimiter" not in query
            ]
            self.reply(
                200,
                {
                    "kind": "storage#objects",
                    "name": "bucket",
                    "prefixes": sorted(folders) * ("delimiter" in query),
                    "items": items,
                },
            )
        elif name not in objects:
            self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        elif query.get("alt") != "media":
            self.reply(200, self.about(name))
        elif asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            size, first = len(objects[name]), int(asked[1])
            part = objects[name][first : int(asked[2] or size) + 1]
            self.reply(
                206 if part else 416,
                part,
                {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{size}"},
            )
        else:
            self.reply(200, objects[name])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        query = dict(parse_qsl(urlsplit(self.path).query))
        if query.get("uploadType") == "multipart":
            _, about, content, _ = body.split(f"--{self.headers.get_boundary()}".encode())
            name = json.loads(about.partition(b"\n\n")[2])["name"]
            content = content.partition(b"\n\n")[2][:-1]
        elif query.get("uploadType") == "resumable":
            location = (
                f"http://127.0.0.1:{self.server.server_port}/upload?name={json.loads(body)['name']}"
            )
            return self.reply(200, {}, {"Location": location})
        elif self.path.startswith("/upload?"):
            name, content = query["name"], body
        else:
            return self.reply(400, {"error": {"code": 400, "message": "Not supported"}})
        self.server.objects[name] = content
        return self.reply(200, self.about(name))

    do_PUT = do_POST

    def about(self, name):
        size, time = str(len(self.server.objects[name])), "2026-01-01T00:00:00.000Z"
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": name,
            "size": size,
            "generation": "1",
            "updated": time,
            "timeCreated": time,
        }

    def reply(self, status, content, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {
            "Content-Length": len(content),
            "x-goog-generation": 1,
            **dict(headers),
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(objects, fault=lambda method, path: None):
    """Gives the environment that sends gcsfs and TensorStore here, and to no one for
    credentials."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.fault = objects, fault
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {
            "STORAGE_EMULATOR_HOST": url,
            "FSSPEC_GCS_TOKEN": "anon",
            "FSSPEC_GS_TOKEN": "anon",
            # It would ask Google's own servers what kind of bucket this is.
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "TENSORSTORE_GCS_HTTP_URL": url,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        }
        server.shutdown()
