"""Reads and writes netCDF files that are complete and intact, or are reported as damaged."""

import errno
import hashlib
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

# This marker and a SHA-256 follow the netCDF content. HDF5 readers ignore trailing bytes.
CHECKSUM_MARKER = b"\njaxrobust-sha256:"
SHARING_TIMEOUT_SECONDS, SHARING_RETRY_SECONDS = 5.0, 0.05
# What `fsync` gives on a file system that lacks it, and opening a directory gives on Windows.
FSYNC_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF, errno.EACCES}


class DamagedFileError(ValueError):
    """A file of a stored study is truncated or corrupted."""


def read_dataset(file: Path) -> xr.Dataset:
    content = _retry_while_shared(file.read_bytes, file)
    trailer_start = len(content) - len(_build_trailer(b""))
    # Files from before 0.3.0 have no checksum. HDF5 itself detects their truncation.
    has_checksum = content.startswith(CHECKSUM_MARKER, trailer_start)
    if has_checksum and not content.endswith(_build_trailer(memoryview(content)[:trailer_start])):
        raise DamagedFileError(f"{file} is damaged: its checksum does not match its content.")
    try:
        return xr.load_dataset(io.BytesIO(content), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DamagedFileError(f"{file} is damaged: it is not a whole netCDF file.") from error


def write_dataset(dataset: xr.Dataset, file: Path) -> None:
    """Replace `file` atomically, and return once the new content is on the disk."""
    # HDF5 crashes on a full disk, so it writes to memory and Python writes to the disk.
    content: Any = io.BytesIO()
    dataset.to_netcdf(content, engine="h5netcdf")
    temporary = file.with_name("draft.tmp")
    try:
        with temporary.open("wb") as stream:
            stream.write(content.getbuffer())
            stream.write(_build_trailer(content.getbuffer()))
        _sync_path(temporary, os.O_RDWR)
        _retry_while_shared(lambda: temporary.replace(file), file)
    finally:
        temporary.unlink(missing_ok=True)
    # The rename must reach the disk before the parts that it replaces are deleted.
    _sync_path(file.parent, os.O_RDONLY)


def _build_trailer(content: Any) -> bytes:
    return CHECKSUM_MARKER + hashlib.sha256(content).digest()


def _sync_path(path: Path, flags: int) -> None:
    try:
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in FSYNC_UNSUPPORTED:
            raise


def _retry_while_shared[T](operation: Callable[[], T], file: Path) -> T:
    """Windows denies replacing a file that is open, and opening one that is being replaced."""
    deadline = time.monotonic() + SHARING_TIMEOUT_SECONDS
    while True:
        try:
            return operation()
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise PermissionError(
                    f"Access to {file} is denied. Check its permissions, and close any program "
                    "that has it open: Windows cannot replace a file that xarray.open_dataset "
                    "holds. Then run again; the stored results are intact."
                ) from error
            time.sleep(SHARING_RETRY_SECONDS)
