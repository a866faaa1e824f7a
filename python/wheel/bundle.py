"""Copies into the wheel the libraries that its programs need, with their data and licences.

Each library gets a name of its own, with a hash of its contents. Otherwise a Python process that
has loaded another build under the usual name would hand that one to tshell, or ours to others.
This is what auditwheel does; but that leaves out libraries such as X11's, which cairo needs and a
server lacks.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

# Every glibc system has these, and a process must have only one of each. MPI must be the one that
# starts the ranks.
SYSTEM_LIBRARIES = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|mpi|mpich))\.so"
)

# For a module: what its library reads, and where under share/ that goes.
DATA = {
    "cairo.so": {
        "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf": "fonts/DejaVuSans.ttf",
    },
    "geotiff.so": {"/usr/share/proj/proj.db": "proj/proj.db"},
    "grib.so": {"/usr/share/eccodes/definitions": "eccodes/definitions"},
}
UNREAD_DATA = shutil.ignore_patterns("bufr")


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def needed_by(binary: Path) -> list[str]:
    return output_of("patchelf", "--print-needed", binary).split()


def set_search_path(binary: Path, folders: Iterable[str]) -> None:
    """As RPATH, which unlike RUNPATH comes before the user's LD_LIBRARY_PATH."""
    path = ":".join(f"$ORIGIN/{folder}" for folder in folders)
    output_of("patchelf", "--remove-rpath", binary)
    output_of("patchelf", "--force-rpath", "--set-rpath", path, binary)


def find_libraries(binaries: list[Path]) -> dict[str, Path]:
    """All that they need, directly or not, by the names that they ask for."""
    own = {binary.name for binary in binaries}
    found: dict[str, Path] = {}
    for binary in binaries:
        places = dict(re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary)))
        waiting = needed_by(binary)
        while waiting:
            name = waiting.pop()
            if name in found or name in own or SYSTEM_LIBRARIES.match(name):
                continue
            if name not in places:
                raise FileNotFoundError(f"{binary.name} needs {name}, which is not installed")
            found[name] = Path(places[name]).resolve()
            waiting += needed_by(found[name])
    return found


def private_name(name: str, library: Path) -> str:
    digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
    return name.replace(".so", f"-tshell-{digest}.so", 1)


def link_expat(copy: Path) -> None:
    """Debian 12's expat alone needs glibc 2.36, for one function. That would shut out Ubuntu 22.04,
    so its own objects are linked again, with a function of that name."""
    objects = output_of("cc", "-print-file-name=libexpat.a").strip()
    function = Path(__file__).with_name("arc4random.c")
    whole = ["-Wl,--whole-archive", objects, "-Wl,--no-whole-archive"]
    output_of("cc", "-shared", "-fPIC", "-s", "-Wl,-Bsymbolic", "-o", copy, function, *whole)


def copy_libraries(binaries: list[Path], folder: Path) -> list[Path]:
    """Makes the binaries ask for the copies. Gives the originals."""
    libraries = find_libraries(binaries)
    names = {name: private_name(name, library) for name, library in libraries.items()}
    copies = []
    for name, library in libraries.items():
        copy = folder / names[name]
        if name.startswith("libexpat."):
            link_expat(copy)
        else:
            shutil.copyfile(library, copy)
        output_of("patchelf", "--set-soname", copy.name, copy)
        set_search_path(copy, ["."])
        copies.append(copy)
    for binary in binaries + copies:
        options = []
        for name in needed_by(binary):
            if name in names:
                options += ["--replace-needed", name, names[name]]
        if options:
            output_of("patchelf", *options, binary)
    return list(libraries.values())


def copy_data(modules: Path) -> list[Path]:
    """Gives the originals."""
    originals = []
    for module, files in DATA.items():
        if not (modules / module).exists():
            continue
        for source, place in files.items():
            copy = modules / "share" / place
            copy.parent.mkdir(parents=True, exist_ok=True)
            if Path(source).is_dir():
                shutil.copytree(source, copy, ignore=UNREAD_DATA)
            else:
                shutil.copyfile(source, copy)
            originals.append(Path(source))
    if (modules / "cairo.so").exists():
        shutil.copy(Path(__file__).with_name("fonts.conf"), modules / "share" / "fonts")
    return originals


def owners_of(files: list[Path]) -> dict[Path, str]:
    """Each file's Debian package, which may list it under /lib though it lies under /usr/lib."""
    patterns = ["*" + str(file).removeprefix("/usr") for file in files]
    owners = {}
    for line in output_of("dpkg-query", "--search", *patterns).splitlines():
        packages, _, listed = line.rpartition(": ")
        owners[Path(listed).resolve()] = packages.split(", ")[0]
    return {file: owners[file.resolve()] for file in files}


def copy_licences(originals: list[Path], folder: Path) -> None:
    owners = owners_of(originals)
    fields = "${Package}\t${source:Package} ${source:Version}"
    lines = [
        "These files in the wheel come from Debian. Each package's licence is in this folder, and",
        "the texts that those refer to are in common-licenses/. The source of each is at",
        "https://snapshot.debian.org/package/NAME/VERSION/. Libraries were changed only in the",
        "names and the folders by which they find each other. Expat was linked again from its",
        "static library, with a replacement for arc4random_buf.",
        "",
        "package\tsource NAME VERSION\tfiles",
    ]
    for owner in sorted(set(owners.values())):
        row = output_of("dpkg-query", "--show", "--showformat", fields, owner)
        package = row.split("\t")[0]
        shutil.copyfile(f"/usr/share/doc/{package}/copyright", folder / f"{package}.txt")
        files = sorted(file.name for file in owners if owners[file] == owner)
        lines.append(f"{row}\t{' '.join(files)}")
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    (folder / "BUNDLED.txt").write_text("\n".join(lines) + "\n")


def oldest_glibc(binaries: Iterable[Path]) -> int:
    """The least N for which glibc 2.N has all that they use."""
    versions = output_of("objdump", "--private-headers", *binaries)
    return max(int(minor) for minor in re.findall(r" GLIBC_2\.(\d+)", versions))
