"""Reading one script or job definition out of a zip or jar file."""

from pathlib import Path

from tailrace.config.tree import MAX_BYTES


class NotInJar(LookupError):
    def __init__(self, names: list[str]) -> None:
        self.names = names
        """The names of the files that the jar does hold."""


def read_from_jar(jar: Path, name: str) -> bytes:
    """Raises `ValueError` for a jar that cannot be read. The size that it declares for the file is not trusted."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(jar) as archive:
            if name not in archive.namelist():
                raise NotInJar(archive.namelist())
            # Jars use no other methods, and zipfile decompresses the others with no bound on memory.
            if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f'"{name}" in {jar} is not compressed with deflate, which zip and jar use by default.')
            with archive.open(name) as file:
                data = file.read(MAX_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise ValueError(f"{jar} cannot be read as a zip or jar file: {error}.") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f'"{name}" in {jar} is over the limit of {MAX_BYTES >> 20} MB.')
    return data
