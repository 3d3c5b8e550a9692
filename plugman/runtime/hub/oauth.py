"""Signing in to a server, with the SDK's OAuth client.

Everything is kept in one file that only the user can read: the tokens, and plugman's own notes.
"""

import json
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mcp.client import oauth

from plugman.model.documents import as_object, canonical_json
from plugman.model.errors import PlugmanError
from plugman.model.tree.digest import fingerprint
from plugman.runtime.hub.diagnostics import Failure, diagnose, login_hint
from plugman.runtime.hub.grants import Steps, grant_for, signer
from plugman.runtime.hub.network import Network
from plugman.runtime.servers import Server
from plugman.store.home import Home

NEEDS_AUTH_SECONDS = 15 * 60

OpenUrl = Callable[[str], Awaitable[object]]


class Login:
    def __init__(self, server: Server, home: Home) -> None:
        self._server = server
        self._url = server.url or ""
        self._config = as_object(server.config.get("oauth"))
        self._network = Network(home)
        self._store = oauth.FileOAuthStore(home.path / "oauth", encryption_key=None)

    @property
    def applies(self) -> bool:
        return self._server.transport in ("http", "sse")

    async def auth(self, open_url: OpenUrl | None = None) -> oauth.UserAuth:
        try:
            return self._auth(await self._settings(), open_url)
        except ValueError as error:
            fix = f"mend `oauth` in {self._server.origin}"
            raise Failure("declaration", f"its `oauth` is not usable: {error}", fix) from None

    async def sign_in(self, open_url: OpenUrl) -> None:
        if trouble := self._server.trouble:
            raise PlugmanError(trouble.cause, trouble.fix)
        with self._explaining():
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
        with self._explaining():
            try:
                auth = await self.auth()
            except (oauth.OAuthError, Failure):
                auth = self._auth(oauth.ServerSettings(), None)
            await auth.delete_tokens()
        for note in ("needs-auth", "challenge", "secret", "issuer"):
            await self._write(note, None)

    async def is_known_to_be_needed(self) -> bool:
        return self.applies and await self._read("needs-auth") == self._declaration

    async def note_refusal(self, error: BaseException) -> bool:
        """Whether the error means that nothing will work before a sign-in, and is remembered."""
        if not isinstance(error, oauth.AuthorizationRequiredError):
            return False
        if error.challenge and error.challenge.insufficient_scope:
            # The next sign-in asks for these scopes too.
            await self._write("challenge", error.challenge.params)
            return False
        await self._write("needs-auth", self._declaration, NEEDS_AUTH_SECONDS)
        return True

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        if not (self.applies and self._url):
            raise PlugmanError("only an `http` or `sse` server with an address uses OAuth")
        try:
            yield
        except (oauth.OAuthError, Failure) as error:
            _, trouble = diagnose(self._server, "connection", error, None)
            is_circular = trouble.fix == login_hint(self._server)
            fix = "check its address and `oauth`, then try again" if is_circular else trouble.fix
            raise PlugmanError(self._server.redact(trouble.cause), fix) from None

    @property
    def _declaration(self) -> str:
        """A server that has been given other credentials deserves another try."""
        return fingerprint(canonical_json(self._server.config))

    def _auth(self, settings: oauth.ServerSettings, open_url: OpenUrl | None) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "plugman",
            store=self._store,
            authorization_handler=open_url
            and partial(oauth.authorize_in_browser, open_url=open_url),
            client_metadata_url=self._config.get("clientMetadataUrl"),
            server_settings={self._url: settings},
            steps=Steps(self._config.get("authServerMetadataUrl"), self._network),
            http_client_factory=self._network.http,
        )
        # The SDK remembers a refusal, which must not be held against corrected credentials.
        secret = settings.client and settings.client.client_secret
        account = fingerprint(canonical_json([self._config, secret])) if settings.grant else None
        return app.auth(self._url, user_id="local", account=account)

    async def _settings(self) -> oauth.ServerSettings:
        config, client = self._config, None
        if config.get("clientId"):
            client = oauth.RegisteredClient(
                issuer=config.get("issuer") or await self._issuer(),
                client_id=config["clientId"],
                client_secret=config.get("clientSecret") or await self._read("secret"),
                assertion_provider=signer(config),
            )
        grant, port = grant_for(config, self._network), config.get("callbackPort")
        scopes = str(config["scopes"]).split() if config.get("scopes") else None
        return oauth.ServerSettings(
            client=client,
            issuer=config.get("issuer"),
            grant=grant,
            scopes=(scopes or []) if grant else scopes,
            # The address that Claude Code uses, and that apps have been registered with.
            redirect_uri=f"http://localhost:{port}/callback" if port else None,
            allow_fixed_redirect_uri=bool(port or config.get("clientMetadataUrl")),
        )

    async def _issuer(self) -> str:
        """The first that the server names is kept, so it cannot send the secret elsewhere later."""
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
