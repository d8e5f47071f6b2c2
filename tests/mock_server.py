"""A stand-in for an OpenAI-compatible server, on the loopback address."""

import contextlib
import http.server
import json
import os
import threading
from unittest import mock

HANG = object()


@contextlib.contextmanager
def serve(script):
  """Answers with each item in turn: a text, a status, None or HANG."""
  script, closing = iter(script), threading.Event()

  class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
      body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
      key = self.headers["Authorization"]
      server.requests.append((self.path, key, body))
      if (item := next(script)) is HANG:
        closing.wait()
        return
      reply = {"choices": [{"message": {"content": item}}], "echo": key}
      self.send_response(item if isinstance(item, int) else 200)
      self.end_headers()
      self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
      pass

  server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
  server.requests = []
  server.url = f"http://127.0.0.1:{server.server_port}/v1"
  threading.Thread(target=server.serve_forever, args=(0.02,)).start()
  try:
    with mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
      yield server
  finally:
    closing.set()
    server.shutdown()
    server.server_close()
