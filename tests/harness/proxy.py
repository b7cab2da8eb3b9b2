"""Small loopback servers for browser tests: a reverse proxy that ends TLS, and another site's page."""

import http.client
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "content-length", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def _serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def tls_for_localhost(folder):
    """A server's side of TLS, and the file of its self-signed certificate."""
    key, certificate = folder / "localhost.key", folder / "localhost.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


def tls_proxy(port, folder):
    """Like nginx by default, it gives the upstream's own address as the host."""
    tls, _ = tls_for_localhost(folder)

    class Forward(_Quiet):
        def do_GET(self):
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = http.client.HTTPConnection("127.0.0.1", port)
            upstream.request(self.command, self.path, body or None, headers | {"X-Forwarded-Proto": "https"})
            response = upstream.getresponse()
            self.answer(response.status, response.getheaders(), response.read())
            upstream.close()

        do_POST = do_GET

    return _serving(Forward, tls)


def other_site(html):
    class Page(_Quiet):
        def do_GET(self):
            self.answer(200, [("Content-Type", "text/html")], html.encode())

    return _serving(Page)
