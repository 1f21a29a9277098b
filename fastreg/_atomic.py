"""Writing a file so that readers see the old contents or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block ends without an error.

    A symbolic link is followed, and a file that is replaced keeps its permissions. A device or a
    pipe cannot be replaced, so it is yielded as it is.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"cannot write {given}: it is a folder")
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    # The same folder keeps the rename on one file system; writers may go by the suffix.
    temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    try:
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
