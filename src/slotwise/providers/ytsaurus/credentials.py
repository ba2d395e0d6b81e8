"""The proxy, the token and whom to trust, found where the official client finds them."""

import json
import os
import re
import ssl
from pathlib import Path
from typing import Any

from slotwise.model.errors import InputError
from slotwise.model.units import MB
from slotwise.parsing.text import read_text
from slotwise.parsing.yson import parse_yson
from slotwise.providers.protocol import RefusedError
from slotwise.providers.ytsaurus.settings import YtsaurusSettings


def find_proxy(settings: YtsaurusSettings) -> str:
    """Returns the proxy's URL, with a scheme and no trailing slash."""
    config = _table(_client_config().get("proxy"))
    proxy = str(settings.proxy or os.environ.get("YT_PROXY") or config.get("url") or "").strip()
    if not proxy:
        raise RefusedError("No YTsaurus proxy is named. Set the provider's `proxy`, or YT_PROXY.")
    aliases = _table(config.get("aliases"))
    if text := os.environ.get("YT_PROXY_URL_ALIASING_CONFIG"):
        aliases = _parsed(text, "YT_PROXY_URL_ALIASING_CONFIG")
    proxy = str(aliases.get(proxy, proxy)).rstrip("/")
    if not re.search(r"[.:]|localhost", proxy):
        proxy += str(os.environ.get("YT_PROXY_SUFFIX", config.get("default_suffix") or ""))
    if "@" in proxy:
        raise RefusedError("The YTsaurus proxy's URL has a user or password in it. Use `token_file` instead.")
    if "://" in proxy:
        return proxy
    secure = str(os.environ.get("YT_PREFER_HTTPS", config.get("prefer_https"))).lower() in ("1", "true")
    return f"{'https' if secure else 'http'}://{proxy}"


def find_token(settings: YtsaurusSettings) -> str | None:
    if settings.token_file:
        token = _checked(_read(settings.token_file.expanduser()), str(settings.token_file))
        if not token:
            raise RefusedError(f"{settings.token_file} is empty. Put the YTsaurus token in it.")
        return token
    if token := os.environ.get("YT_TOKEN"):
        return _checked(token, "YT_TOKEN")
    config = _client_config()
    if token := config.get("token"):
        return _checked(str(token), "the YTsaurus client's configuration")
    path = Path(os.environ.get("YT_TOKEN_PATH") or config.get("token_path") or "~/.yt/token").expanduser()
    return _checked(_read(path), str(path)) if path.is_file() else None


def find_authorities() -> ssl.SSLContext | bool:
    """Returns the value for httpx's `verify`. True leaves the choice to httpx."""
    configured = _table(_client_config().get("proxy")).get("ca_bundle_path")
    # The official client passes over a configured file that is not there.
    named = configured if configured and Path(configured).exists() else os.environ.get("REQUESTS_CA_BUNDLE")
    if not named:
        return True
    try:
        if Path(named).is_dir():
            return ssl.create_default_context(capath=named)
        return ssl.create_default_context(cafile=named)
    except OSError as error:
        raise RefusedError(
            f"Cannot use the CA bundle {named}: {error}. "
            "Name a PEM file in the client's proxy/ca_bundle_path, or in REQUESTS_CA_BUNDLE."
        ) from None


def _checked(text: str, place: str) -> str | None:
    token = text.strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise RefusedError(
            f"The token in {place} has spaces or letters outside ASCII. Keep only the token there."
        )
    return token or None


def _client_config() -> dict[str, Any]:
    named = os.environ.get("YT_CONFIG_PATH")
    places = [Path(named)] if named else [Path("~/.yt/config").expanduser(), Path("/etc/ytclient.conf")]
    path = next((place for place in places if os.access(place, os.R_OK) and place.is_file()), None)
    if path is None:
        return {}
    config = _parsed(_read(path), str(path))
    if str(config.get("config_version")) != "2":
        return config
    profile = os.environ.get("YT_CONFIG_PROFILE") or str(config.get("default_profile"))
    profiles = _table(config.get("profiles"))
    if profile not in profiles:
        raise RefusedError(
            f'{path} has no profile "{profile}". Name one of its profiles in YT_CONFIG_PROFILE.'
        )
    return _table(profiles[profile])


def _parsed(text: str, place: str) -> dict[str, Any]:
    try:
        return _table(json.loads(text))
    except (ValueError, RecursionError):
        try:
            return _table(parse_yson(text.strip() or "{}"))
        except ValueError as error:
            raise RefusedError(f"{place} is neither JSON nor YSON: {error}. Correct it.") from None


def _read(path: Path) -> str:
    try:
        return read_text(path, MB)
    except InputError as error:
        raise RefusedError(str(error)) from None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
