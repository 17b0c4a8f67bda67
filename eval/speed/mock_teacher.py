"""An OpenAI-compatible server on loopback, for benchmarks and tests."""

import hashlib
import json
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop", refusal=None, logprobs=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 64}}
    return 200, {"choices": [choice], "usage": usage}


def wander(request, rng):
    """Look at one or two of the first four frames, and then guess."""
    looks = len(request["messages"]) // 2 - 1
    if looks >= rng.randint(1, 2):
        return completion(f"So.\nAnswer: {rng.choice('ABCD')}")
    left = rng.choice([0, 500])
    return completion(f"There.\nLook at frame {2 * looks + rng.randint(1, 2)}: thing [{left},0,{left + 500},500]")


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, sent = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        request, key = json.loads(sent), hashlib.sha1(sent).hexdigest()
        with server.lock:
            # Like a sampling model, it gives equal requests different replies: here, the same ones on every run.
            server.seen[key] += 1
            rng = random.Random(f"{key} {server.seen[key]}")
            server.requests += [request] * server.keeps_requests
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        time.sleep(server.latency())
        reply = server.reply(request, rng)
        with server.lock:
            server.open -= 1
        if reply is None:  # drop the connection
            self.close_connection = True
            return
        status, body, *headers = reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            for name, value in [("Content-Type", "application/json"), ("Content-Length", len(data)), *headers]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that is killed resets its connections."""


@contextmanager
def serve(latency=0.0, keeps_requests=True):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.reply, server.latency, server.keeps_requests = wander, lambda: latency, keeps_requests
        server.lock, server.seen, server.requests, server.open, server.most_open = threading.Lock(), Counter(), [], 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
