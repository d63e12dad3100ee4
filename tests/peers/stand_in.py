"""A server for JSON on loopback, which stands in for a judge, a backend or a webhook."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(answer):
    """Yields the URL of a server at which `answer(path, headers, body)` gives status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status, reply = answer(self.path, self.headers, body)
            text = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(verdict, **more):
    """The status and JSON with which a Chat Completions server gives `verdict`."""
    message = {"role": "assistant", "content": json.dumps(verdict)}
    return 200, {"choices": [{"message": message, "finish_reason": "stop"}], **more}
