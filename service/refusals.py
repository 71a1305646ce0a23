"""Why a call is refused when its input is not to blame."""

import grpc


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
    """The call was carried out, but its answer is no longer kept."""

    code = grpc.StatusCode.ABORTED


class BehindError(RefusedError):
    """The events after a revision are not to be had."""

    code = grpc.StatusCode.OUT_OF_RANGE


class UnknownCallerError(RefusedError):
    code = grpc.StatusCode.UNAUTHENTICATED


class ForbiddenError(RefusedError):
    code = grpc.StatusCode.PERMISSION_DENIED
