"""Makes the wheel from a finished build.

python3 assemble.py BUILD OUT [--local]

pip puts the program itself into PREFIX/bin, so that it starts without Python. All that it shares
with the Python package is at a fixed place from both:

    bin/tshell
    lib/python3.N/site-packages/tshell/
    libexec/tshell/         the modules and helpers
    libexec/tshell/lib/     libtshell and the bundled libraries
    libexec/tshell/share/   the data of those
    share/                  the manual and the examples
"""

import argparse
import base64
import csv
import hashlib
import io
import platform
import re
import shutil
import stat
import tempfile
import tomllib
import zipfile
from pathlib import Path

import bundle
from bundle import output_of

ROOT = Path(__file__).resolve().parents[2]
MODULES = "libexec/tshell"
LIBRARIES = f"{MODULES}/lib"


def version() -> str:
    found = re.search(r"AC_INIT\(\[tshell\], \[(.*?)\]", (ROOT / "configure.ac").read_text())
    assert found
    return found[1]


def metadata() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        "Description-Content-Type: text/markdown",
    ]
    lines += [f"Classifier: {classifier}" for classifier in project["classifiers"]]
    lines += [f"Requires-Dist: {requirement}" for requirement in project["dependencies"]]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    lines += ["", (ROOT / project["readme"]).read_text()]
    return "\n".join(lines)


def lay_out(build: Path, top: Path, data: Path) -> dict[Path, list[str]]:
    """Gives each binary, with the folders from its own in which its libraries may be."""
    package = build / "site-packages" / "tshell"
    if not package.is_dir():
        raise SystemExit("this build has no Python package: install libpython3-dev")
    shutil.copytree(package, top / "tshell", ignore=shutil.ignore_patterns("__pycache__"))

    prefix = data / "data"
    with tempfile.TemporaryDirectory() as stage:
        output_of("make", "-s", "-C", build, "install", f"DESTDIR={stage}")
        program = next(Path(stage).rglob("bin/tshell"))
        library = next(Path(stage).rglob("libtshell.so.0"))
        shutil.copytree(program.parent, data / "scripts")
        shutil.copytree(program.parent.parent / "share", prefix / "share")
        shutil.copytree(
            library.parent / "tshell", prefix / MODULES, ignore=shutil.ignore_patterns("*.la")
        )
        binaries = {module: ["lib"] for module in sorted((prefix / MODULES).iterdir())}
        (prefix / LIBRARIES).mkdir()
        shutil.copy(library, prefix / LIBRARIES)
    binaries[prefix / LIBRARIES / library.name] = ["."]
    binaries[data / "scripts" / "tshell"] = [f"../{LIBRARIES}"]
    # The second is for pip's --target, which puts packages into the prefix itself.
    binaries[top / "tshell" / "_native.abi3.so"] = [f"../../../../{LIBRARIES}", f"../{LIBRARIES}"]
    return binaries


def record_of(name: str, content: bytes) -> tuple[str, str, int]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return name, f"sha256={digest.decode()}", len(content)


def write_archive(top: Path, info: Path, wheel: Path) -> None:
    files = sorted(path for path in top.rglob("*") if path.is_file())
    files.sort(key=lambda path: path.is_relative_to(info))  # the format wants those last
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:

        def add(name: str, content: bytes, is_program: bool) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if is_program else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)

        for path in files:
            name = str(path.relative_to(top))
            content = path.read_bytes()
            add(name, content, bool(path.stat().st_mode & stat.S_IXUSR))
            rows.writerow(record_of(name, content))
        rows.writerow((f"{info.name}/RECORD", "", ""))
        add(f"{info.name}/RECORD", record.getvalue().encode(), False)


def assemble(build: Path, out: Path, *, is_local: bool) -> Path:
    """A local wheel uses this machine's libraries, and so suits no other."""
    stem = f"tshell-{version()}"
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        data = top / f"{stem}.data"
        info = top / f"{stem}.dist-info"
        licences = info / "licenses"
        licences.mkdir(parents=True)
        shutil.copyfile(ROOT / "debian" / "copyright", licences / "tshell.txt")

        binaries = lay_out(build, top, data)
        output_of("strip", *binaries)
        system = "linux"
        if not is_local:
            libraries = data / "data" / LIBRARIES
            originals = bundle.copy_libraries(list(binaries), libraries)
            originals += bundle.copy_data(data / "data" / MODULES)
            bundle.copy_licences(originals, licences)
            system = f"manylinux_2_{bundle.oldest_glibc([*binaries, *libraries.iterdir()])}"
        for binary, folders in binaries.items():
            if not is_local or binary.name == "_native.abi3.so":
                bundle.set_search_path(binary, folders)

        tag = f"cp311-abi3-{system}_{platform.machine()}"
        (info / "METADATA").write_text(metadata())
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: tshell\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        out.mkdir(parents=True, exist_ok=True)
        wheel = out / f"{stem}-{tag}.whl"
        write_archive(top, info, wheel)
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description="Makes the wheel from a finished build.")
    parser.add_argument("build", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--local", action="store_true", help="use this machine's libraries")
    options = parser.parse_args()
    print(assemble(options.build, options.out, is_local=options.local))


if __name__ == "__main__":
    main()
