"""One gRPC channel, and calls on it by name.

The messages are learnt from the server by reflection. Generated code would tie this package to one
range of protobuf's releases, and simulators often pin another.
"""

from __future__ import annotations

import contextlib
import hmac
import secrets
import time
from collections.abc import Generator, Iterator
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

# Each after those that it imports.
_FILES = ("troupe/v1/training.proto", "troupe/v1/query.proto")
_SERVICES = ("Identity", "Query", "Control")
# gRPC reconnects in silence, so a proof holds only for this long after the server last answered.
_TRUST_SECONDS = 0.25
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
        self._address, self._timeout, self._has_tls = address, timeout, ca is not None
        self._token = token
        self._trusted_until = 0.0
        self._metadata: tuple[tuple[str, str], ...] = ()
        try:
            self._methods = self._learn_methods()
            with _translated():
                self._credentials()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, timeout: float | None, **fields: Any) -> Any:
        """`method` is as in "Query.Act"."""
        request, invoke = self._methods[method]
        try:
            with _translated():
                reply = invoke(request(**fields), timeout=timeout, metadata=self._credentials())
        except TroupeError:
            self._trusted_until = 0.0
            raise
        self._trusted_until = time.monotonic() + _TRUST_SECONDS
        return reply

    def stream(self, method: str, timeout: float | None) -> Generator[Any, None, None]:
        request, invoke = self._methods[method]
        with _translated():
            responses = invoke(request(), timeout=timeout, metadata=self._credentials())
            try:
                yield from responses
            finally:
                responses.cancel()

    def _learn_methods(self) -> dict[str, tuple[Any, Any]]:
        """Each one's request class, and its callable."""
        requests = (ServerReflectionRequest(file_by_filename=name) for name in _FILES)
        reflect: Any = ServerReflectionStub(self._channel).ServerReflectionInfo
        pool, methods = DescriptorPool(), {}
        try:
            for reply in reflect(requests, timeout=self._timeout, wait_for_ready=True):
                for file in reply.file_descriptor_response.file_descriptor_proto:
                    pool.AddSerializedFile(file)
            services = [pool.FindServiceByName(f"troupe.v1.{name}") for name in _SERVICES]
        except (grpc.RpcError, KeyError) as error:
            problem = f"no learner answers at {self._address}: {self._find_cause()}"
            raise TroupeError(problem, grpc.StatusCode.UNAVAILABLE) from error
        for service in services:
            for method in service.methods:
                request, response = map(GetMessageClass, (method.input_type, method.output_type))
                kind = "unary_stream" if method.server_streaming else "unary_unary"
                path = f"/{service.full_name}/{method.name}"
                invoke = getattr(self._channel, kind)(
                    path, request.SerializeToString, response.FromString
                )
                methods[f"{service.name}.{method.name}"] = (request, invoke)
        return methods

    def _find_cause(self) -> str:
        """A call that waits for the server says only that its time ran out."""
        check: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            check(b"", timeout=1)
        except grpc.RpcError as error:
            cause = str(error.details()).rpartition("last error: ")[2]
            is_unclear = not self._has_tls and "refused" not in cause
            return cause + "; one that serves TLS needs `tls_ca`" * is_unclear
        return "that server is not Troupe's"

    def _credentials(self) -> tuple[tuple[str, str], ...]:
        if self._token and time.monotonic() >= self._trusted_until:
            is_wanted = self._has_tls or self._is_wanted(self._token)
            self._metadata = (("authorization", f"Bearer {self._token}"),) if is_wanted else ()
        return self._metadata

    def _is_wanted(self, token: str) -> bool:
        """Without TLS, a token goes only to a server that shows that it knows it."""
        challenge = secrets.token_bytes(32)
        request, invoke = self._methods["Identity.Prove"]
        proofs = invoke(request(challenge=challenge), timeout=self._timeout).proofs
        expected = hmac.digest(token.encode(), b"troupe learner" + challenge, "sha256")
        if proofs and not any(hmac.compare_digest(proof, expected) for proof in proofs):
            problem = f"the learner at {self._address} does not know this token"
            raise TroupeError(problem, grpc.StatusCode.UNAUTHENTICATED)
        return bool(proofs)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise TroupeError(f"{error.code().name}: {error.details()}", error.code()) from None
