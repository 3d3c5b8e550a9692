"""What plugman adds to the SDK's OAuth: grants that need no browser, and ways of discovery."""

import time
import uuid
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from mcp.client import oauth

from plugman.model.documents import Json, as_object
from plugman.model.urls import is_loopback
from plugman.runtime.hub.network import Network

_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
_ASSERTION_SECONDS = 300


class Steps(oauth.OAuthSteps):
    def __init__(self, metadata_url: str | None, network: Network) -> None:
        self._network = network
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
            if {urlsplit(url)[:2] for url in _addresses(found)} != {urlsplit(ctx.server_url)[:2]}:
                raise
            return found

    async def _read(self, url: str, resource: str) -> oauth.Discovery:
        async with self._network.http() as http:
            answer = (await http.get(_check_private(url))).raise_for_status()
        server = oauth.AuthorizationServerMetadata.model_validate_json(answer.content)
        scopes = server.scopes_supported
        found = oauth.Discovery(authorization_server=server, resource=resource, scopes=scopes)
        for address in _addresses(found):
            _check_private(address)
        return found


def _addresses(found: oauth.Discovery) -> list[str]:
    server = found.authorization_server
    optional = (
        server.authorization_endpoint,
        server.registration_endpoint,
        server.revocation_endpoint,
    )
    return [server.issuer, server.token_endpoint, *filter(None, optional)]


def grant_for(config: Json, network: Network) -> oauth.Grant | None:
    """None is the browser flow."""
    if provider := as_object(config.get("identityProvider")):
        return oauth.jwt_bearer(partial(_exchange, provider, network))
    if config.get("grant") not in (None, "authorization_code", "client_credentials"):
        raise ValueError("`grant` must be `authorization_code` or `client_credentials`")
    return oauth.client_credentials if config.get("grant") == "client_credentials" else None


def signer(config: Json) -> oauth.AssertionProvider | None:
    """Proves the client's identity with its private key (RFC 7523)."""

    async def sign(audience: str) -> str:
        import jwt

        client, now = config["clientId"], int(time.time())
        claims = {"iss": client, "sub": client, "aud": audience, "jti": str(uuid.uuid4())}
        claims |= {"iat": now, "exp": now + _ASSERTION_SECONDS}
        return jwt.encode(claims, config["privateKey"], config.get("signingAlgorithm", "RS256"))

    return sign if config.get("privateKey") else None


def _check_private(url: str) -> str:
    if not (url.startswith("https://") or is_loopback(url)):
        raise oauth.OAuthError("An address in its `oauth` does not use HTTPS")
    return url


async def _exchange(provider: Json, network: Network, request: oauth.GrantContext) -> str:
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
    async with network.http() as http:
        if not (endpoint := provider.get("tokenEndpoint")):
            issuer = _check_private(str(provider.get("issuer")).rstrip("/"))
            metadata = await http.get(f"{issuer}/.well-known/openid-configuration")
            endpoint = metadata.raise_for_status().json()["token_endpoint"]
        answer = await http.post(
            _check_private(endpoint), data={k: v for k, v in form.items() if v}
        )
    if answer.is_error:
        raise oauth.OAuthError(
            f"The identity provider refused `idToken` (HTTP {answer.status_code})"
        )
    return str(answer.json()["access_token"])
