"""Calls to the API server, as plain JSON: the client's models would cost more than the calls."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import urllib3
import yaml
from kubernetes import client, config

from rackfit.cluster.errors import InputError

WRITERS = 16  # calls at once
_TIMEOUT_S = 30
_WATCH_S = 300
_THROTTLED_TRIES = 5


class _Metadata(TypedDict, total=False):
    """Without managedFields, which are often half of an object."""

    name: Any
    generateName: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    labels: Any
    annotations: Any
    ownerReferences: Any
    finalizers: Any


class _Object(TypedDict, total=False):
    """What lists and watches give of one."""

    apiVersion: Any
    kind: Any
    metadata: _Metadata
    spec: Any
    status: Any


class _Page(msgspec.Struct):
    metadata: dict[str, Any]
    items: list[msgspec.Raw] | None = None


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_change = msgspec.json.Decoder(_Change).decode


class ApiError(Exception):
    """`status` is 0 if there was no answer."""

    def __init__(self, status: int, message: str, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.status, self.causes = status, causes

    @property
    def is_budget(self) -> bool:
        return self.status == 429 and "DisruptionBudget" in self.causes


def _error(status: int, body: Any) -> ApiError:
    """`body` is a Status object, unless a proxy has answered."""
    body = body if isinstance(body, dict) else {}
    causes = tuple(cause.get("reason", "") for cause in (body.get("details") or {}).get("causes", ()))
    return ApiError(status, body.get("message") or f"the API server answered with status {status}", causes)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, client.ApiException, OSError, msgspec.DecodeError) as error:
        raise ApiError(0, f"the API server does not answer: {error}") from None


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        settings = client.Configuration()
        try:
            if kubeconfig or os.environ.get("KUBECONFIG") or "KUBERNETES_SERVICE_HOST" not in os.environ:
                config.load_kube_config(kubeconfig and str(kubeconfig), client_configuration=settings)
            else:
                config.load_incluster_config(client_configuration=settings)
        except (config.ConfigException, OSError) as error:
            raise InputError(f"{kubeconfig or 'kubeconfig'}: {error} Name a good one with --kubeconfig.") from None
        except (yaml.YAMLError, TypeError, AttributeError, ValueError):  # their words may quote a credential
            raise InputError(f"{kubeconfig or 'kubeconfig'}: this is not a kubeconfig") from None
        settings.connection_pool_maxsize, settings.retries = 2 * WRITERS, False
        self._client = client.ApiClient(settings)
        self._client.user_agent = "rackfit"

    def _open(self, method: str, path: str, body: Any, query: dict[str, Any], timeout_s: float) -> Any:
        media_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        for tries in range(1, _THROTTLED_TRIES + 1):
            headers = {"Accept": "application/json", "Content-Type": media_type}
            _, url, headers, _, _ = self._client.param_serialize(
                method, path, None, list(query.items()), headers, auth_settings=["BearerToken"]
            )
            response = self._client.call_api(method, url, headers, body, None, (5, timeout_s)).response
            if response.status < 300:
                break
            error = _error(response.status, msgspec.json.decode(response.data) if response.data[:1] == b"{" else None)
            if error.status != 429 or error.is_budget or tries == _THROTTLED_TRIES:
                raise error
            wait = response.headers.get("Retry-After", "")
            time.sleep(min(int(wait), 60) if wait.isdigit() else tries)
        return response

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        with _talking():
            return msgspec.json.decode(self._open(method, path, body, query, _TIMEOUT_S).data)

    def page(self, path: str, **query: Any) -> tuple[dict[str, Any], Iterator[Any]]:
        """One page of a list: its metadata, and its objects. Each is decoded only when its turn comes."""
        with _talking():
            page = _decode_page(self._open("GET", path, None, query, _TIMEOUT_S).data)
        return page.metadata, map(_decode_object, page.items or ())

    def watch(self, path: str, version: str, **query: Any) -> Iterator[tuple[str, Any]]:
        """Each change's type and object, until the API server ends the watch."""
        query |= {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = _WATCH_S
        with _talking(), self._open("GET", path, None, query, _WATCH_S + _TIMEOUT_S) as response:
            rest = b""
            for chunk in response.stream(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                for change in map(_decode_change, lines):
                    if change.type == "ERROR":
                        status = msgspec.json.decode(change.object)
                        raise _error(status.get("code", 500), status)
                    yield change.type, _decode_object(change.object)
