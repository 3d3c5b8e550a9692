"""Signing in to a server, with the SDK's OAuth client and grants that need no browser.

Everything is stored in one file that only the user can read: the tokens, and plugman's own state.
"""

import json
import os
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth

from plugman.model.digest import fingerprint
from plugman.model.urls import is_loopback
from plugman.runtime.hub.session import OpenUrl, http_client
from plugman.runtime.servers import Failure, Server, State, Trouble
from plugman.store.home import Home
from plugman.system.documents import Json, as_list, as_object, canonical_json
from plugman.system.errors import PlugmanError

NEEDS_AUTH_SECONDS = 15 * 60
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
_ASSERTION_SECONDS = 300


class OAuthClient:
    """Signs in to one server, and remembers whether it needs a sign-in."""

    def __init__(self, server: Server, home: Home) -> None:
        self._server = server
        self._url = server.url or ""
        self._config = as_object(server.config.get("oauth"))
        self._home = home
        self._store = oauth.FileOAuthStore(home.path / "oauth", encryption_key=None)

    async def auth(self, open_url: OpenUrl | None = None) -> oauth.UserAuth:
        """Return what adds this server's token to each request, and refreshes it."""
        try:
            return self._auth(await self._settings(), open_url)
        except ValueError as error:
            fix = f"fix `oauth` in {self._server.origin}"
            raise Failure("declaration", f"its `oauth` is not usable: {error}", fix) from None

    async def sign_in(self, open_url: OpenUrl) -> None:
        if trouble := self._server.trouble:
            raise PlugmanError(trouble.cause, trouble.fix)
        if secret := os.environ.get("MCP_CLIENT_SECRET"):
            await self._write("secret", secret)
        auth = await self.auth()
        if (await auth.get_settings()).grant:
            await auth.refresh()
        else:
            asked = await self._read("challenge")
            challenge = asked and oauth.Challenge(server_url=self._url, params=asked)
            await oauth.authorize_in_browser(auth, challenge or None, open_url=open_url)
        for note in ("needs-auth", "challenge"):
            await self._write(note, None)

    async def sign_out(self) -> None:
        """Revoke the tokens where the server allows it, and forget them in any case."""
        try:
            auth = await self.auth()
        except (oauth.OAuthError, Failure):
            auth = self._auth(oauth.ServerSettings(), None)
        await auth.delete_tokens()
        for note in ("needs-auth", "challenge", "secret", "issuer"):
            await self._write(note, None)

    async def is_known_to_be_needed(self) -> bool:
        """Return whether the server, as it is declared now, recently asked for a sign-in."""
        return bool(await self._read("needs-auth") == self._declaration)

    async def note_refusal(self, error: BaseException) -> bool:
        """Remember an error that means nothing works before a sign-in. Return whether it does."""
        if not isinstance(error, oauth.AuthorizationRequiredError):
            return False
        if error.challenge and error.challenge.insufficient_scope:
            # The next sign-in asks for these scopes too.
            await self._write("challenge", error.challenge.params)
            return False
        await self._write("needs-auth", self._declaration, NEEDS_AUTH_SECONDS)
        return True

    def diagnose(self, error: BaseException) -> tuple[State, Trouble] | None:
        """Return the state and trouble that an error means, if OAuth caused it."""
        if not isinstance(error, oauth.OAuthError):
            return None
        cause = self._server.describe(error)
        if isinstance(error, oauth.OAuthUnavailableError):
            return "pending", Trouble("connection", cause, "try again later")
        if isinstance(error, oauth.PreRegistrationRequiredError):
            fix = f"register an app with {error.issuer}, and give the server its `oauth.clientId`"
            return "needs-auth", Trouble("connection", "it does not let clients register", fix)
        return "needs-auth", Trouble("connection", cause, self._server.login_hint)

    @property
    def _declaration(self) -> str:
        """A hash of the server's declaration, since other credentials deserve another try."""
        return fingerprint(canonical_json(self._server.config))

    def _auth(self, settings: oauth.ServerSettings, open_url: OpenUrl | None) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "plugman",
            store=self._store,
            authorization_handler=open_url
            and partial(oauth.authorize_in_browser, open_url=open_url),
            client_metadata_url=self._config.get("clientMetadataUrl"),
            server_settings={self._url: settings},
            steps=_Discovery(self._config.get("authServerMetadataUrl"), self._home),
            http_client_factory=partial(http_client, self._home),
        )
        # The SDK remembers a refusal, which must not count against corrected credentials.
        secret = settings.client and settings.client.client_secret
        account = fingerprint(canonical_json([self._config, secret])) if settings.grant else None
        return app.auth(self._url, user_id="local", account=account)

    async def _settings(self) -> oauth.ServerSettings:
        """Translate the server's `oauth` table into the SDK's settings."""
        config, client = self._config, None
        if config.get("clientId"):
            client = oauth.RegisteredClient(
                issuer=config.get("issuer") or await self._issuer(),
                client_id=config["clientId"],
                client_secret=config.get("clientSecret") or await self._read("secret"),
                assertion_provider=_signer(config),
            )
        grant, port = _grant(config, self._home), config.get("callbackPort")
        scopes = " ".join(map(str, as_list(config.get("scopes") or []))).split() or None
        return oauth.ServerSettings(
            client=client,
            issuer=config.get("issuer"),
            grant=grant,
            scopes=(scopes or []) if grant else scopes,
            # The redirect URI that Claude Code uses, and that apps have been registered with.
            redirect_uri=f"http://localhost:{port}/callback" if port else None,
            allow_fixed_redirect_uri=bool(port or config.get("clientMetadataUrl")),
        )

    async def _issuer(self) -> str:
        """Return the first issuer that the server named, so it cannot redirect the secret."""
        if (issuer := await self._read("issuer")) is None:
            discovery = await self._auth(oauth.ServerSettings(), None).discover()
            await self._write("issuer", issuer := discovery.authorization_server.issuer)
        return str(issuer)

    def _key(self, note: str) -> oauth.StoreKey:
        return oauth.StoreKey(kind=f"plugman-{note}", id=self._url)

    async def _read(self, note: str) -> Any:
        return json.loads(await self._store.get(self._key(note)) or "null")

    async def _write(self, note: str, value: Any, seconds: int | None = None) -> None:
        key, text = self._key(note), None if value is None else json.dumps(value)
        await self._store.compare_and_set(key, await self._store.get(key), text, seconds)


class _Discovery(oauth.OAuthSteps):
    """The SDK's discovery, with `authServerMetadataUrl` and leniency for older servers."""

    def __init__(self, metadata_url: str | None, home: Home) -> None:
        self._home = home
        self._metadata_url = metadata_url

    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        if self._metadata_url:
            return await self._read(str(self._metadata_url), ctx.server_url)
        try:
            return await super().discover(ctx)
        except oauth.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            # A server of 2025-03-26 may name an issuer below its own root. While every endpoint
            # is the server's own, there is no other party to confuse it with.
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            if {urlsplit(url)[:2] for url in _endpoints(found)} != {urlsplit(ctx.server_url)[:2]}:
                raise
            return found

    async def _read(self, url: str, resource: str) -> oauth.Discovery:
        async with _asking("authServerMetadataUrl", self._home) as http:
            answer = (await http.get(_require_https(url))).raise_for_status()
            server = oauth.AuthorizationServerMetadata.model_validate_json(answer.content)
        scopes = server.scopes_supported
        found = oauth.Discovery(authorization_server=server, resource=resource, scopes=scopes)
        for endpoint in _endpoints(found):
            _require_https(endpoint)
        return found


def _endpoints(found: oauth.Discovery) -> list[str]:
    server = found.authorization_server
    optional = (
        server.authorization_endpoint,
        server.registration_endpoint,
        server.revocation_endpoint,
    )
    return [server.issuer, server.token_endpoint, *filter(None, optional)]


def _grant(config: Json, home: Home) -> oauth.Grant | None:
    """Return the grant that needs no browser, or None for the browser flow."""
    if provider := as_object(config.get("identityProvider")):
        return oauth.jwt_bearer(partial(_exchange, provider, home))
    if config.get("grant") not in (None, "authorization_code", "client_credentials"):
        raise ValueError("`grant` must be `authorization_code` or `client_credentials`")
    return oauth.client_credentials if config.get("grant") == "client_credentials" else None


def _signer(config: Json) -> oauth.AssertionProvider | None:
    """Return what proves the client's identity with its private key (RFC 7523), if it has one."""

    async def sign(audience: str) -> str:
        import jwt

        client, now = config["clientId"], int(time.time())
        claims = {"iss": client, "sub": client, "aud": audience, "jti": str(uuid.uuid4())}
        claims |= {"iat": now, "exp": now + _ASSERTION_SECONDS}
        algorithm = config.get("signingAlgorithm", "RS256")
        try:
            return jwt.encode(claims, config["privateKey"], algorithm)
        except (jwt.PyJWTError, ValueError, TypeError, NotImplementedError):
            raise oauth.OAuthError(f"Its `privateKey` cannot sign with {algorithm}") from None

    return sign if config.get("privateKey") else None


@asynccontextmanager
async def _asking(key: str, home: Home) -> AsyncIterator[httpx2.AsyncClient]:
    """Yield a client for what a key of `oauth` names. The SDK would hide why a request failed."""
    try:
        async with http_client(home) as http:
            yield http
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        raise oauth.OAuthError(f"Its `{key}` answered with HTTP {status}") from error
    except httpx2.TransportError as error:
        raise oauth.OAuthUnavailableError(f"Its `{key}` cannot be reached") from error
    except (ValueError, KeyError) as error:
        raise oauth.OAuthError(f"The answer of its `{key}` is not valid") from error


def _require_https(url: str) -> str:
    if not (url.startswith("https://") or is_loopback(url)):
        raise oauth.OAuthError("A URL in its `oauth` does not use HTTPS")
    return url


async def _exchange(provider: Json, home: Home, request: oauth.GrantContext) -> str:
    """Trade the identity provider's ID token for a grant to this one server (RFC 8693)."""
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": f"{_TOKEN_TYPE}id-jag",
        "subject_token": provider.get("idToken"),
        "subject_token_type": f"{_TOKEN_TYPE}id_token",
        "audience": request.issuer,
        "resource": request.resource,
        "scope": " ".join(request.scopes),
        "client_id": provider.get("clientId"),
        "client_secret": provider.get("clientSecret"),
    }
    async with _asking("identityProvider", home) as http:
        if not (endpoint := provider.get("tokenEndpoint")):
            issuer = _require_https(str(provider.get("issuer")).rstrip("/"))
            metadata = await http.get(f"{issuer}/.well-known/openid-configuration")
            endpoint = metadata.raise_for_status().json()["token_endpoint"]
        answer = await http.post(
            _require_https(endpoint), data={k: v for k, v in form.items() if v}
        )
        if answer.is_error:
            raise oauth.OAuthError(
                f"The identity provider refused `idToken` (HTTP {answer.status_code})"
            )
        return str(answer.json()["access_token"])
