"""A Chat Completions server on loopback whose verdicts a function of the test decides."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedJudge(ThreadingHTTPServer):
    """Passes any rubric. For a classifier, `choose(prompt, labels)` gives the label."""

    request_queue_size = 128

    def __init__(self, choose):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.choose = choose
        self.url = "http://{}:{}/v1".format(*self.server_address)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))

        def value(schema):
            if "enum" in schema:
                return self.server.choose(request["messages"][-1]["content"], schema["enum"])
            return {"string": "It is so.", "boolean": True, "number": 1.0}[schema["type"]]

        wanted = request["response_format"]["json_schema"]["schema"]["properties"]
        verdict = {key: value(schema) for key, schema in wanted.items()}
        message = {"role": "assistant", "content": json.dumps(verdict)}
        answer = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
