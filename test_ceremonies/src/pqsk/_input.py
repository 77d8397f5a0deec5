"""Reads what people save and paste."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from struct import error as StructError
from typing import IO, Any

import webencodings

MAX_INPUT_SIZE = 64 << 20


def read_limited(file: IO[bytes]) -> bytes:
    data = file.read(MAX_INPUT_SIZE + 1)
    if len(data) > MAX_INPUT_SIZE:
        raise ValueError(f"the input is larger than the limit of {MAX_INPUT_SIZE >> 20} MiB")
    return data


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes, less the Markdown fence of a bug report."""
    try:
        text: str = webencodings.decode(data, "utf-8", "strict")[0]
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not text in UTF-8 or UTF-16") from None
    if (fenced := text.strip()).startswith("```"):
        return fenced.partition("\n")[2].removesuffix("```")
    return text


def decode_json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error}") from None


def decode_base64(text: str) -> bytes:
    """Either alphabet, padded or not."""
    compact = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise ValueError(f"{text[:24]!r} is not base64") from None


def decodings(text: str) -> list[bytes]:
    """The bytes that pasted text may stand for: as hex, then as base64."""
    text = text.strip().rstrip(",").strip("\"'`“”")
    found = []
    with suppress(ValueError):
        found.append(bytes.fromhex(re.sub(r"\b0[xX]|\\x|[\s:,]", "", text)))
    with suppress(ValueError):
        found.append(decode_base64(text))
    return [data for data in found if data]


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Gives one kind of error for the many that python-fido2's parsers raise on bad input."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{what} lacks {error}, or is not of the right form") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        RecursionError,
        StructError,
    ) as error:
        raise ValueError(f"{what} is malformed: {error}") from None


def printable(text: str) -> str:
    """Text from elsewhere, made harmless to a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
