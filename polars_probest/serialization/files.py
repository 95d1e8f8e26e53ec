"""Reading and writing a document as one Parquet file, in the format of docs/format.md.

A document contains JSON values and Series. The Series are the Parquet data, and the remainder is
the Parquet metadata.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from polars_probest import polars_compat
from polars_probest.exceptions import ProbError
from polars_probest.serialization import format_1

FORMAT_VERSION = 3
_METADATA_KEY = "polars_probest"
_PLACEHOLDER_DIGEST = "0" * 64
# The checksum is located without parsing, because a corrupt file can crash the Parquet reader.
_CHECKSUM_HEADER = re.compile(rb'\{"format": (\d+), "sha256": "([0-9a-f]{64})"')

type FilePath = str | os.PathLike[str]
type Document = dict[str, Any]

# The exceptions that decoding an invalid document can raise.
DECODE_ERRORS = (
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, RecursionError),
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
)


def write_document(
    path: FilePath, kind: str, document: Document, deserialize: Callable[[Document], Any]
) -> None:
    """Replace `path` atomically with `document`, after checking that `deserialize` accepts it."""
    target_path = Path(path).expanduser().resolve()
    header = {"format": FORMAT_VERSION, "sha256": _PLACEHOLDER_DIGEST, "kind": kind}
    try:
        data = _encode_document(header | document)
        deserialize(_decode_document(data))
    except DECODE_ERRORS as error:
        raise ProbError(f"cannot save {target_path}, since it would not load: {error}") from error
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        # An existing file may be private, so its replacement starts with owner-only permissions.
        temporary_path.touch(0o600 if target_path.exists() else 0o666, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)
    except FileNotFoundError:
        message = f"cannot save {target_path}: its directory does not exist; create it first"
        raise FileNotFoundError(message) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def read_document[T](path: FilePath, kind: str, deserialize: Callable[[Document], T]) -> T:
    """Read the document at `path`, check that its class is `kind`, and pass it to `deserialize`."""
    data = Path(path).expanduser().read_bytes()
    try:
        document = _decode_document(data)
        saved_kind = document["kind"]
        check_condition(saved_kind == kind, f"it contains a {saved_kind}; use `{saved_kind}.load`")
        return deserialize(document)
    except ProbError as error:
        raise ProbError(f"cannot load {path} as a {kind}: {error}") from None
    except DECODE_ERRORS as error:
        reason = f"it is truncated, corrupt or in another format ({error})"
        raise ProbError(f"cannot load {path} as a {kind}: {reason}") from error


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise ProbError(message)


def _encode_document(document: Document) -> bytes:
    chunks: dict[pl.DataType, list[pl.Series]] = defaultdict(list)
    lengths: dict[pl.DataType, int] = defaultdict(int)

    def store_series(values: pl.Series) -> dict[str, list[int]]:
        offset = lengths[values.dtype]
        chunks[values.dtype].append(values)
        lengths[values.dtype] += len(values)
        return {"body": [[*chunks].index(values.dtype), offset, len(values)]}

    header = json.dumps(document, default=store_series, allow_nan=False)
    columns = {str(i): pl.concat(series).implode() for i, series in enumerate(chunks.values())}
    data = polars_compat.write_parquet_bytes(pl.DataFrame(columns), {_METADATA_KEY: header})
    checksum_header = _find_checksum_header(data)
    assert checksum_header
    return _replace_digest(data, checksum_header, hashlib.sha256(data).hexdigest())


def _decode_document(data: bytes) -> Document:
    if checksum_header := _find_checksum_header(data):
        _validate_version(int(checksum_header[1]))
        digest = hashlib.sha256(_replace_digest(data, checksum_header, _PLACEHOLDER_DIGEST))
        is_intact = digest.hexdigest() == checksum_header[2].decode()
        check_condition(is_intact, "it is truncated or corrupt: its checksum does not match")
    header = polars_compat.read_parquet_metadata(data).get(_METADATA_KEY, "")
    check_condition(header, "it is a Parquet file that `save` did not write")
    body = pl.read_parquet(data)
    check_condition(body.height == 1, f"it is inconsistent: expected 1 row, got {body.height}")
    columns = {column.name: column.explode(empty_as_null=False) for column in body}
    if not checksum_header:
        version = json.loads(header)["format"]
        _validate_version(version)
        check_condition(version == 1, "it is corrupt: its checksum is missing")
        return format_1.migrate_document(json.loads(header), columns)

    def load_series(node: dict[str, Any]) -> Any:
        if "body" not in node:
            return node
        column_index, offset, length = node["body"]
        return columns[str(column_index)].slice(offset, length)

    return json.loads(header, object_hook=load_series)  # type: ignore[no-any-return]


def _validate_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ProbError(
            f"it has format version {version} and this release reads up to version "
            f"{FORMAT_VERSION}; upgrade polars_probest"
        )


def _find_checksum_header(data: bytes) -> re.Match[bytes] | None:
    """Return the last match in `data`, because the metadata follows the user's values."""
    matches = list(_CHECKSUM_HEADER.finditer(data))
    return matches[-1] if matches else None


def _replace_digest(data: bytes, checksum_header: re.Match[bytes], digest: str) -> bytes:
    return data[: checksum_header.start(2)] + digest.encode() + data[checksum_header.end(2) :]
