"""The error code of each kind of error."""

from __future__ import annotations

from collections.abc import Callable

from sago_msgs.action import Segment

from sago_ros import errors

Code = Segment.Result
ERROR_CODES = {
    errors.CameraError: Code.INVALID_CAMERA,
    errors.DepthError: Code.INVALID_DEPTH,
    errors.PromptError: Code.INVALID_PROMPT,
    errors.SettingsError: Code.INVALID_SETTING,
    errors.NotFoundError: Code.NOT_FOUND,
    errors.FrameError: Code.TF_ERROR,
    errors.BusyError: Code.BUSY,
    errors.CancelledError: Code.CANCELLED,
    errors.WorkerError: Code.WORKER_FAILED,
    errors.SceneMismatchError: Code.SCENE_MISMATCH,
    errors.SceneChangedError: Code.SCENE_CHANGED,
    errors.OutOfMemoryError: Code.OUT_OF_MEMORY,
    errors.RevisionError: Code.OBJECT_CHANGED,
    errors.ObjectError: Code.INVALID_OBJECT,
    errors.SceneError: Code.FILE_ERROR,
    errors.ModelError: Code.FILE_ERROR,
    errors.OutputError: Code.FILE_ERROR,
}


def make_error_response[Response](
    response_type: Callable[..., Response], error: errors.SagoError
) -> Response:
    """Return an action result or a service response with the code and the message of `error`."""
    message = str(error).encode(errors="replace").decode()
    codes = (ERROR_CODES[base] for base in type(error).__mro__ if base in ERROR_CODES)
    return response_type(error_code=next(codes, Code.UNKNOWN), error_msg=message)
