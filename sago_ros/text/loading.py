"""Loading a model of `transformers` from the hub or from a directory."""

from __future__ import annotations

from pathlib import Path

from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from sago_ros.errors import ModelError, summarize_error
from sago_ros.utils.hub import suppress_logging


def load_model[Model: PreTrainedModel](
    model_class: type[Model], directory: Path, name: str, architecture: str
) -> tuple[Model, PreTrainedTokenizerBase]:
    """Return the model in `directory` and its tokenizer. Errors cite `name` and `architecture`."""
    try:
        with suppress_logging():
            tokenizer = AutoTokenizer.from_pretrained(directory)
            model, loading_info = model_class.from_pretrained(directory, output_loading_info=True)
    except Exception as error:  # a corrupt file or another model can raise anything
        raise ModelError(
            f"Cannot load {name} as {architecture} ({summarize_error(error)})."
        ) from error
    if loading_info["missing_keys"]:
        raise ModelError(f"{name} does not contain the weights of {architecture}.")
    return model.float().eval(), tokenizer
