"""Who is calling, from a bearer token."""

import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jwt
import requests

from vitrail.errors import Unavailable
from vitrail.problem.access import ATTRIBUTES, Access, Claims
from vitrail.project import tokens
from vitrail.project.layout import Project

_OF_ISSUERS = ["RS256", "PS256", "ES256", "EdDSA"]
_LEEWAY, _KEYS_SECONDS, _REFETCH_SECONDS = 5, 300, 10
_LONGEST_TOKEN, _LONGEST_NAME = 16_384, 128


class Refused(Exception):
    def __init__(self, status: int, reason: str, advice: str) -> None:
        super().__init__(f"Refused: {reason}. {advice}")
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Caller:
    subject: str = ""  # blank until a token proves it
    attributes: dict[str, list[str]] = field(default_factory=dict)


Identify = Callable[[str], Caller]


def by_shared_token(token: str) -> Identify:
    def identify(given: str) -> Caller:
        if not hmac.compare_digest(given.encode(), token.encode()):
            raise Refused(401, "the token is wrong", "Send the server's VITRAIL_TOKEN.")
        return Caller("the shared token")

    return identify


class SignedTokens:
    """Those of the project or, if it names one, those of its issuer alone."""

    def __init__(self, project: Project, access: Access) -> None:
        self.access, self._name = access, tokens.own_name(project)
        self._own = jwt.Key.load(tokens.token_key(project).public_key(), tokens.ALGORITHM)
        self._keys: dict[str | None, Any] = {}
        self._fetched = self._tried = -float("inf")

    def __call__(self, token: str) -> Caller:
        access, renew = self.access, "Get a new one."
        try:
            if len(token) > _LONGEST_TOKEN:
                raise jwt.InvalidTokenError
            claims = jwt.decode(
                token,
                self._issuers_key(token) if access.issuer else self._own,
                _OF_ISSUERS if access.issuer else [tokens.ALGORITHM],
                {"require": ["exp", "sub"]},
                audience=access.audience or self._name,
                issuer=access.issuer or self._name,
                leeway=_LEEWAY,
            )
        except jwt.ExpiredSignatureError:
            raise Refused(401, "the token has expired", renew) from None
        except (jwt.PyJWTError, TypeError):
            raise Refused(401, "the token is altered, or not for this server", renew) from None
        if float(claims["exp"]) > time.time() + 3600 * access.max_hours + _LEEWAY:
            raise Refused(401, "the token lasts longer than max_hours", renew)
        places = access.claims if access.issuer else Claims()
        attributes = {name: _values(claims, getattr(places, name)) for name in ATTRIBUTES}
        return Caller(claims["sub"][:_LONGEST_NAME], attributes)

    def _issuers_key(self, token: str) -> Any:
        """A name that is not known yet is looked up, but not so often as to flood the issuer."""
        name, now = jwt.get_unverified_header(token).get("kid"), time.monotonic()
        stale = now > self._fetched + _KEYS_SECONDS
        if (stale or name not in self._keys) and now > self._tried + _REFETCH_SECONDS:
            self._tried = now
            try:
                about = _fetch(
                    f"{str(self.access.issuer).rstrip('/')}/.well-known/openid-configuration"
                )
                keys = jwt.PyJWKSet.from_dict(_fetch(about["jwks_uri"])).keys
                self._keys = {own.key_id: own for own in keys if own.public_key_use != "enc"}
                self._fetched, stale = now, False
            except (requests.RequestException, jwt.PyJWTError, KeyError, TypeError):
                pass
        if stale:
            raise Unavailable("The keys of the tokens' issuer cannot be fetched. Try again.")
        if name not in self._keys:
            raise jwt.InvalidTokenError
        return self._keys[name]


def _fetch(url: str) -> Any:
    (reply := requests.get(url, timeout=5, allow_redirects=False)).raise_for_status()
    return reply.json()


def _values(claims: dict[str, Any], place: str) -> list[str]:
    def step(own: Any, key: str) -> Any:
        return own.get(key) if isinstance(own, dict) else None

    found = claims[place] if place in claims else reduce(step, place.split("."), claims)
    return [own for own in (found if isinstance(found, list) else [found]) if isinstance(own, str)]
