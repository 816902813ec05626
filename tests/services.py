"""Stand-ins for hosted services, which enforce their published limits."""

import asyncio
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import chromadb
import httpx

from tests.samples import WordEmbedder


class RateLimitError(Exception):
    pass


class Hosted:
    """An embedder that takes `most` texts a call and no blank one, until `allowance` runs out."""

    def __init__(self, most=32, budget=10**6, seed=0):
        self.most, self.budget, self._words = most, budget, WordEmbedder(seed=seed)
        self.calls, self.paid = [], Counter()

    def _answer(self, method, texts):
        assert 0 < len(texts) <= self.most and all(map(str.strip, texts))
        if self.budget <= 0:
            raise RateLimitError
        self.budget -= 1
        self.calls.append(method)
        self.paid.update(texts if "documents" in method else ())
        return self._words.embed_documents(texts)

    def embed_documents(self, texts):
        return self._answer("embed_documents", texts)

    def embed_query(self, text):
        return self._answer("embed_query", [text])[0]


class AsyncHosted(Hosted):
    delay = 0

    async def aembed_documents(self, texts):
        await asyncio.sleep(self.delay)
        return self._answer("aembed_documents", texts)

    async def aembed_query(self, text):
        await asyncio.sleep(self.delay)
        return self._answer("aembed_query", [text])[0]


def predicates(where):
    [(key, operand)] = where.items()
    if key in ("$and", "$or"):
        return [found for part in operand for found in predicates(part)]
    values = next(iter(operand.values())) if isinstance(operand, dict) else operand
    return [key] * (len(values) if isinstance(values, list) else 1)


class Cloud(ThreadingHTTPServer):
    """A real Chroma server behind the quotas of docs.trychroma.com/cloud/quotas-limits.

    A `get` without a limit is cut short in silence, as it is there.
    """

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.behind = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.results, self.document_bytes, self.cut = 300, 16_384, 300
        self.requests, self.refused = [], []
        self.delay = self.busy = self.running = self.most_running = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        self.behind.close()

    def client(self):
        settings = chromadb.Settings(anonymized_telemetry=False)
        return chromadb.HttpClient("127.0.0.1", self.server_port, settings=settings)

    def usages(self, action, body):
        def size(text):
            return len(text.encode()) if isinstance(text, str) else 0

        ids = body.get("ids") or []
        yield "Limit value", body.get("limit") or 0, self.results
        yield "Number of results", body.get("n_results") or 0, self.results
        yield "Number of records", len(ids), self.results if action in ("get", "query") else 300
        yield from (("ID size (bytes)", size(id_), 128) for id_ in ids)
        for text in body.get("documents") or ():
            yield "Document size (bytes)", size(text), self.document_bytes
        keys = predicates(body["where"]) if body.get("where") else []
        yield "Number of where clause predicates", len(keys), 8
        own = [(body.get("new_metadata") or body.get("metadata"), 256)]
        for metadata, most in own + [(row, 4096) for row in body.get("metadatas") or ()]:
            keys += metadata or ()
            yield "Number of metadata dictionary keys", len(metadata or ()), 32
            for value in (metadata or {}).values():
                yield "Size of metadata dictionary value (bytes)", size(value), most
        yield from (("Size of metadata dictionary key (bytes)", size(key), 36) for key in keys)

    def answer(self, method, path, content):
        action, body = path.rpartition("/")[2], json.loads(content or "{}")
        self.requests.append(action)
        if self.busy:
            self.busy -= 1
            return 429, {"error": "ChromaError", "message": "Rate limit exceeded"}
        for name, usage, limit in self.usages(action, body):
            if usage > limit:
                if body.get("ids") != ["-"]:  # that is how the index learns of the quotas
                    self.refused.append(name)
                message = (
                    f"Quota exceeded: '{name}' exceeded quota limit for action '{action.title()}': "
                    f"current usage of {usage} exceeds limit of {limit}"
                )
                return 422, {"error": "ChromaError", "message": message}
        if action == "get":
            body["limit"] = min(body.get("limit") or self.results, self.cut)
        with self.lock:
            self.running += 1
            self.most_running = max(self.most_running, self.running)
        time.sleep(self.delay)
        reply = self.behind.request(method, path, json=body if content else None)
        with self.lock:
            self.running -= 1
        return reply.status_code, reply.json()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.answer(self.command, self.path, content)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *arguments):
        pass
