"""What pip calls to install tshell from its source (PEP 517)."""

import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from assemble import ROOT, assemble, metadata, version


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    subprocess.run([ROOT / "dev", "build", "patchelf"], check=True)
    return assemble(ROOT / "build", Path(wheel_directory), is_local=True).name


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, Any] | None = None
) -> str:
    """So that pip can look at the requirements before the build, which takes minutes."""
    info = Path(metadata_directory) / f"tshell-{version()}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(metadata())
    return info.name


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    """The files of `make dist`, and the metadata."""
    stem = f"tshell-{version()}"
    subprocess.run([ROOT / "dev", "build"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / stem
        places = [f"distdir={tree}", f"top_distdir={tree}"]
        subprocess.run(["make", "-s", "-C", ROOT / "build", "distdir", *places], check=True)
        (tree / "PKG-INFO").write_text(metadata())
        with tarfile.open(Path(sdist_directory) / f"{stem}.tar.gz", "w:gz") as archive:
            archive.add(tree, stem)
    return f"{stem}.tar.gz"
