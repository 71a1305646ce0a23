"""Why a call is refused when its input is not to blame, and the status of any refusal."""

import grpc

from rackfit.cluster import JobExistsError, UnknownJobError

_INPUT_CODES: dict[type, grpc.StatusCode] = {
    UnknownJobError: grpc.StatusCode.NOT_FOUND,
    JobExistsError: grpc.StatusCode.ALREADY_EXISTS,
}


class RefusedError(Exception):
    """The message is for the caller."""

    code: grpc.StatusCode


class UnavailableError(RefusedError):
    """Try again, perhaps at another server. A changing call may or may not have taken effect."""

    code = grpc.StatusCode.UNAVAILABLE


class ExhaustedError(RefusedError):
    """A limit is reached, and nothing was changed."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class ExpiredError(RefusedError):
    code = grpc.StatusCode.DEADLINE_EXCEEDED


class AnswerGoneError(RefusedError):
    """The call has had its answer, which is no longer kept."""

    code = grpc.StatusCode.ABORTED


class BehindError(RefusedError):
    """The events after a revision are not to be had."""

    code = grpc.StatusCode.OUT_OF_RANGE


class UnknownCallerError(RefusedError):
    code = grpc.StatusCode.UNAUTHENTICATED


class ForbiddenError(RefusedError):
    code = grpc.StatusCode.PERMISSION_DENIED


class RefusedBeforeError(RefusedError):
    """The same refusal as a command got the first time that it was sent."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def code_of(error: Exception) -> grpc.StatusCode:
    if isinstance(error, RefusedError):
        return error.code
    return _INPUT_CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT)
