"""Replace a file so that it is never half written, and is afterwards the same file to everyone who used it."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft beside `path`, which takes its place, with its owner and permissions, if the block ends well."""
    target, name = Path(path).resolve(), repr(os.fspath(path))  # resolved, so that a link still points to the new file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {name}: its folder does not exist.")
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        error = IsADirectoryError if stat.S_ISDIR(old.st_mode) else OSError
        raise error(f"Cannot save to {name}: it is a folder, a pipe or a device, and not a plain file.")
    if old and not (os.access(target, os.W_OK) and old.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"Cannot save to {name}: it is write-protected.")
    draft = target.with_name(f".derivjax-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            movable = old is None or _takes_after(draft, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if movable:
            os.replace(draft, target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if not movable:
        try:
            shutil.copyfile(draft, target)
        except BaseException as error:
            error.add_note(f"The new file is whole, at {os.fspath(draft)!r}.")
            raise
        draft.unlink()


def _takes_after(draft: Path, old: os.stat_result) -> bool:
    """Give `draft` the owner and the mode of `old`. If it cannot stand in, the old file must be written over."""
    new, owned = draft.stat(), True
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.chown(draft, old.st_uid, old.st_gid)
        except OSError:
            owned = False
    draft.chmod(stat.S_IMODE(old.st_mode) if owned else 0o600)
    return owned and old.st_nlink == 1
