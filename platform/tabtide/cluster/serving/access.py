"""Who may call the server: on loopback any local program, and elsewhere whoever has the token."""

import base64
import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response

TOKEN_VARIABLE = "TABTIDE_TOKEN"


def is_loopback(host: str | None) -> bool:
    """Whether a name or an address can be reached from this machine alone."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def refusal(headers: Headers, token: str | None) -> Response | None:
    """The response for a request that may not be served, or None if it may."""
    host = headers.get("host", "")
    # A web page can make a browser call a local port, under another origin or another name.
    if "origin" in headers and headers["origin"].partition("://")[2] != host:
        return JSONResponse({"detail": "Requests from other sites are refused."}, 403)
    if token is None:
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname):
                return None
        detail = f"Without {TOKEN_VARIABLE}, the server answers only under a loopback name."
        return JSONResponse({"detail": detail}, 403)
    if hmac.compare_digest(_given_token(headers), token.encode()):
        return None
    detail = "Send the server's token as `Authorization: Bearer TOKEN`."
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="tabtide"'})


def _given_token(headers: Headers) -> bytes:
    """A bearer token, or the password of basic authentication, which a browser can send."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.encode("latin-1")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return b""
