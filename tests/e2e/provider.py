"""Runs in a pod, and signs everyone in as Fay of finance. tests/console uses a real provider, which needs Node.js."""

import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER, KEY = sys.argv[1], ec.generate_private_key(ec.SECP256R1())
ENDPOINTS = {name: f"{ISSUER}/{name}" for name in ("authorization_endpoint", "token_endpoint", "jwks_uri")}


class Handler(BaseHTTPRequestHandler):
    def answer(self, body, status=200, location=""):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Location", location)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        if asked := dict(parse_qsl(urlsplit(self.path).query)):
            self.answer(
                {}, 303, f"{asked['redirect_uri']}?{urlencode({'state': asked['state'], 'code': asked['nonce']})}"
            )
        else:
            keys = [jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)]
            self.answer(ENDPOINTS | {"issuer": ISSUER, "keys": keys})

    def do_POST(self):
        code = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))["code"]
        claims = {"iss": ISSUER, "aud": "console", "exp": int(time.time()) + 60, "nonce": code}
        self.answer({"id_token": jwt.encode(claims | {"sub": "fay", "groups": ["finance"]}, KEY, "ES256")})


server, tls = ThreadingHTTPServer(("", 8443), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
