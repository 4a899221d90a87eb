"""A small Cloud Storage server for the loopback address.

As in the real one, there are no folders, and objects can be neither renamed nor appended to.
"""

import base64
import collections
import contextlib
import email
import hashlib
import http.server
import itertools
import json
import random
import re
import sys
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c


class Bucket(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.objects, self.generations, self.uploads, self.finished = {}, {}, {}, set()
        self.forbidden = set()  # names whose content may not be read
        self.unwritable = "^$"  # a pattern for names that may not be written
        self.refused = {}  # the status for each request whose "METHOD path" matches a pattern
        self.delay, self.failure_rate, self.random = 0.0, 0.0, random.Random(0)
        self.failures, self.write_times = 0, collections.defaultdict(list)
        self.counter, self.lock = itertools.count(1), threading.Lock()
        self.address = f"{host}:{self.server_port}"

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # clients hang up when they exit
            super().handle_error(request, address)

    def put(self, name, content):
        self.objects[name], self.generations[name] = content, str(next(self.counter))
        self.write_times[name].append(time.monotonic())
        return self.describe(name)

    def describe(self, name):
        content, created = self.objects[name], "2020-01-01T00:00:00.000Z"
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": name,
            "size": str(len(content)),
            "generation": self.generations[name],
            "timeCreated": created,
            "updated": created,
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "crc32c": base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode(),
        }

    def listing(self, prefix, delimiter):
        names = sorted(name for name in self.objects if name.startswith(prefix))
        deeper = {name for name in names if delimiter and "/" in name[len(prefix) :]}
        return {
            "kind": "storage#objects",
            "items": [self.describe(name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }


@contextlib.contextmanager
def serve(home, host="127.0.0.1"):
    """Gives the bucket, and variables that turn every Google client to it and to nothing else."""
    with Bucket(host) as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.01,), daemon=True).start()
        yield (
            bucket,
            dict.fromkeys(
                ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{bucket.address}"
            )
            | dict.fromkeys(
                ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), bucket.address
            )
            | dict.fromkeys(("HOME", "CLOUDSDK_CONFIG"), str(home))
            | {
                "GOOGLE_APPLICATION_CREDENTIALS": "",
                "NO_GCE_CHECK": "true",
                "no_proxy": host,
            }
            | {"FSSPEC_GCS_TOKEN": "anon"},
        )
        bucket.shutdown()


def _error(status):
    return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}, {}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(self.server.delay)
        with self.server.lock:
            status, content, headers = self.route_or_fail(body)
        if isinstance(content, dict):
            content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer  # noqa: N815

    def route_or_fail(self, body):
        bucket = self.server
        for pattern, status in bucket.refused.items():
            if re.search(pattern, f"{self.command} {self.path}"):
                return _error(status)
        if bucket.random.random() >= bucket.failure_rate:
            return self.route(self.command, self.path, body)
        bucket.failures += 1
        status, takes_effect = bucket.random.choice([(429, False), (503, False), (503, True)])
        if takes_effect:  # only the answer is lost, so a conditional write then gets 412
            self.route(self.command, self.path, body)
        return _error(status)

    def route(self, method, url, body):
        bucket, path, query = self.server, urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if path.startswith("/batch"):
            return self.delete_many(body)
        if path.startswith("/upload"):
            if not ("upload_id" in query or "/b/bucket/" in path):
                return _error(404)
            return self.upload(query, body)
        if re.search("/b/bucket/?$", path):  # roles/storage.objectAdmin may not read this
            return _error(403)
        if re.search("/b/bucket/o/?$", path):
            return 200, bucket.listing(query.get("prefix", ""), query.get("delimiter")), {}
        name = unquote(path.partition("/b/bucket/o/")[2])
        if name not in bucket.objects:
            return _error(404)
        if method == "DELETE":
            del bucket.objects[name], bucket.generations[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, bucket.describe(name), {}
        if name in bucket.forbidden:
            return _error(403)
        content, headers = bucket.objects[name], {"x-goog-generation": bucket.generations[name]}
        if not (wanted := re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        start, part = int(wanted[1]), content[int(wanted[1]) : int(wanted[2] or len(content)) + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206, part, headers

    def upload(self, query, body):
        bucket, name = self.server, query.get("name")
        if "upload_id" in query:
            name = bucket.uploads[query["upload_id"]]
            if query["upload_id"] in bucket.finished:  # a repeat is told so, and writes nothing
                return 200, bucket.describe(name), {}
        elif query["uploadType"] == "resumable":
            ticket = str(next(bucket.counter))
            bucket.uploads[ticket] = name or json.loads(body)["name"]
            return 200, {}, {"Location": f"http://{bucket.address}/upload?upload_id={ticket}"}
        elif query["uploadType"] == "multipart":
            header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(header + body).get_payload()
            metadata, body = (part.get_payload(decode=True) for part in parts)
            name = json.loads(metadata)["name"]
        if re.search(bucket.unwritable, name):
            return _error(403)
        current = bucket.generations.get(name, "0")
        if query.get("ifGenerationMatch", current) != current:
            return _error(412)
        bucket.finished.add(query.get("upload_id"))
        return 200, bucket.put(name, body), {}

    def delete_many(self, body):
        urls = re.findall(r"DELETE (\S+) HTTP", body.decode())
        parts = (f"--end\n\nHTTP/1.1 {self.route('DELETE', url, b'')[0]} Done\n\n" for url in urls)
        return (
            200,
            f"{''.join(parts)}--end--".encode(),
            {"Content-Type": "multipart/mixed; boundary=end"},
        )
