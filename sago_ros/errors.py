"""Every error that a user can cause. Each message is one sentence that names the cause."""


class SagoError(Exception):
    """The base of all errors that are not bugs."""


class SceneError(SagoError):
    """A scene file is missing or truncated, or contains no Gaussians."""


class CameraError(SagoError):
    """A camera is uncalibrated, or its pose is not a rigid transform."""


class DepthError(CameraError):
    """A live depth image cannot be used, so the scene was not checked against it."""


class PromptError(SagoError):
    """A prompt is empty, malformed or outside the image."""


class NotFoundError(SagoError):
    """There is no object at the prompt."""


class SceneMismatchError(SagoError):
    """The live depth at the prompt differs from the scene's rendered depth."""


class SceneChangedError(SagoError):
    """The scene was edited or replaced while a request was running."""


class OutOfMemoryError(SagoError):
    """A node ran out of memory, on the GPU or on its host."""


class ModelError(SagoError):
    """A model's weights cannot be downloaded or loaded."""


class SettingsError(SagoError):
    """A setting has an invalid value."""


class OutputError(SagoError):
    """A file cannot be written, or would overwrite one."""


class ConflictError(OutputError):
    """Another program has written the file since it was read."""


class ObjectError(SagoError):
    """An object does not exist, an edit is invalid, or saved objects cannot be loaded."""


class OverlapError(ObjectError):
    """Keeping a result would take more than a tenth of another object."""


class RevisionError(ObjectError):
    """An object has changed since the revision that an edit expects."""


class DatasetError(SagoError):
    """A file of a published data set is missing, or is inconsistent with the others."""


class FrameError(SagoError):
    """A goal's camera cannot be transformed to the scene's frame."""


class WorkerError(SagoError):
    """A node did not respond, or no longer has the state of the running request."""


class BusyError(SagoError):
    """Another goal is running."""


class CancelledError(SagoError):
    """The caller canceled the request."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of another library's error, for quoting inside a sentence."""
    return str(error).strip().partition("\n")[0][:200].rstrip(". ") or type(error).__name__
