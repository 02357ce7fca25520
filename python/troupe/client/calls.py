"""One gRPC channel, and calls on it by name.

The messages are learnt from the server by reflection. Generated code would tie this package to one
range of protobuf's releases, and simulators often pin another.
"""

from __future__ import annotations

import contextlib
import hmac
import secrets
from collections.abc import Generator, Iterator
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

_OPTIONS = (
    # `Act` answers with as many states as it is given.
    ("grpc.max_receive_message_length", -1),
    # A web proxy named in the environment would be shown the token.
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


class TroupeError(Exception):
    """`code` is gRPC's, where a call failed."""

    def __init__(self, message: str, code: grpc.StatusCode | None = None) -> None:
        super().__init__(message)
        self.code = code


class Calls:
    def __init__(self, address: str, token: str | None, ca: bytes | None, timeout: float) -> None:
        if ca is None:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        else:
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca), _OPTIONS)
        self._pool = DescriptorPool(ProtoReflectionDescriptorDatabase(self._channel))
        self._methods: dict[str, tuple[Any, Any]] = {}
        self._metadata: tuple[tuple[str, str], ...] = ()
        try:
            self._reach(address, timeout, has_tls=ca is not None)
            if token and (ca is not None or self._is_wanted(token, address, timeout)):
                self._metadata = (("authorization", f"Bearer {token}"),)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, timeout: float | None, **fields: Any) -> Any:
        """`method` is as in "Query.Act"."""
        with _translated():
            request, invoke = self._find(method)
            return invoke(request(**fields), timeout=timeout, metadata=self._metadata)

    def stream(self, method: str, timeout: float | None) -> Generator[Any, None, None]:
        responses = self.call(method, timeout)
        try:
            with _translated():
                yield from responses
        finally:
            responses.cancel()

    def _find(self, name: str) -> tuple[Any, Any]:
        if name not in self._methods:
            service, method_name = f"troupe.v1.{name}".rsplit(".", 1)
            try:
                method = self._pool.FindServiceByName(service).methods_by_name[method_name]
            except KeyError:
                raise TroupeError(f"that server has no troupe.v1.{name}") from None
            request, response = map(GetMessageClass, (method.input_type, method.output_type))
            kind = "unary_stream" if method.server_streaming else "unary_unary"
            self._methods[name] = (
                request,
                getattr(self._channel, kind)(
                    f"/{service}/{method_name}", request.SerializeToString, response.FromString
                ),
            )
        return self._methods[name]

    def _reach(self, address: str, timeout: float, has_tls: bool) -> None:
        check: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            check(b"", timeout=timeout, wait_for_ready=True)
        except grpc.RpcError as error:
            hint = "`tls_ca` must fit its certificate" if has_tls else "TLS needs `tls_ca`"
            problem = f"no learner answers at {address} within {timeout:g} s ({hint})"
            raise TroupeError(problem, grpc.StatusCode.UNAVAILABLE) from error

    def _is_wanted(self, token: str, address: str, timeout: float) -> bool:
        """Without TLS, a token goes only to a server that shows that it knows it."""
        challenge = secrets.token_bytes(32)
        proofs = self.call("Identity.Prove", timeout, challenge=challenge).proofs
        expected = hmac.digest(token.encode(), b"troupe learner" + challenge, "sha256")
        if proofs and not any(hmac.compare_digest(proof, expected) for proof in proofs):
            problem = f"the learner at {address} does not know this token"
            raise TroupeError(problem, grpc.StatusCode.UNAUTHENTICATED)
        return bool(proofs)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise TroupeError(f"{error.code().name}: {error.details()}", error.code()) from None
