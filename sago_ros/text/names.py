"""Matching a text against the names of kept objects."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

LEADING_ARTICLE = re.compile("^(an?|the) ", re.IGNORECASE)
NUMBER_SUFFIX = re.compile(r" \d+$")  # as `Objects.make_unique_name` appends it


def strip_article(text: str) -> str:
    return LEADING_ARTICLE.sub("", text)


def find_matching_names(text: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that equal `text`, then those that equal it but for a number suffix.

    Case, a leading article, and underscores or hyphens in place of spaces are ignored.
    """
    key = _normalize_text(text)
    keys = {name: _normalize_text(name) for name in names}
    matches = [name for name, each in keys.items() if key in (each, NUMBER_SUFFIX.sub("", each))]
    return sorted(matches, key=lambda name: (name != text, keys[name] != key))


def _normalize_text(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return strip_article(" ".join(re.sub("[_-]", " ", folded).split())) or folded
