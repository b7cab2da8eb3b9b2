"""An OAuth server on loopback, whose unsigned tokens suit Kafka's default validator."""

import json
import ssl
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus


def unsigned_token(subject, scope, seconds):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": subject, "scope": scope, "iat": now - 1, "exp": now + seconds}
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@contextmanager
def token_server(secret, pem):
    """Any client with this secret gets a token in its own name."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            login = b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            client, given = map(unquote_plus, login.split(":"))
            self.send_response(200 if given == secret and form["grant_type"] == "client_credentials" else 401)
            self.end_headers()
            server.clients.append(client)
            token = unsigned_token(client, form.get("scope", ""), server.seconds)
            self.wfile.write(json.dumps({"access_token": token, "expires_in": server.seconds}).encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.clients, server.seconds = f"https://127.0.0.1:{server.server_port}/token", [], 600
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
