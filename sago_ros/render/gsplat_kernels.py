"""Compiling gsplat's CUDA kernels once, and loading them without a compiler afterwards.

gsplat's own loader needs nvcc and ninja on `PATH` at every start, and takes the parent directory
of a wrapper script for the toolkit. So it runs once, in a process with a prepared environment.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from typing import NamedTuple

from sago_ros.utils.files import write_atomically

EXTENSION_NAME = "gsplat_cuda"
PREBUILT_MODULE = "gsplat.csrc"  # gsplat compiles nothing if it can import this
BUILD_SCRIPT = "from gsplat.cuda._backend import _C"  # private, so setup.py pins gsplat's version
DEFAULT_TOOLKIT_DIRECTORY = Path("/usr/local/cuda")
BYTES_PER_BUILD_JOB = 4 << 30
NVCC_TIMEOUT_S = 30

log = logging.getLogger(__name__)


class Toolkit(NamedTuple):
    directory: Path  # contains bin/nvcc
    version: str  # such as "13.2"


def load_kernels() -> None:
    """Make gsplat use the cached build of its kernels, which takes minutes to create.

    Raises:
        ImportError: gsplat or a matching CUDA toolkit is missing, or the build fails.
    """
    import torch

    if PREBUILT_MODULE in sys.modules or importlib.util.find_spec(PREBUILT_MODULE):
        return
    if sys.platform != "linux":  # gsplat's own loader runs at the first render
        return
    architecture = "{}.{}".format(*torch.cuda.get_device_capability())
    path = get_library_path(architecture)
    if not path.exists():
        build_library(path, find_toolkit(torch.version.cuda or ""), architecture)
    loader = ExtensionFileLoader(EXTENSION_NAME, str(path))
    specification = ModuleSpec(EXTENSION_NAME, loader, origin=str(path))
    try:
        module = importlib.util.module_from_spec(specification)
        loader.exec_module(module)
    except ImportError as error:
        raise ImportError(f"delete its build {path}, which does not load: {error}") from error
    sys.modules[PREBUILT_MODULE] = module


def get_library_path(architecture: str) -> Path:
    """Return the build's path in the user's cache. It names all that the build depends on."""
    import torch

    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = (
        f"gsplat{metadata.version('gsplat')}-torch{torch.__version__}-cuda{torch.version.cuda}"
        f"-sm{architecture}{sysconfig.get_config_var('EXT_SUFFIX')}"
    )
    return cache_directory / "sago" / name


def find_toolkit(torch_cuda_version: str) -> Toolkit:
    """Return the first toolkit that has the major version of torch's CUDA.

    Raises:
        ImportError: There is none.
    """
    major_version = torch_cuda_version.split(".")[0]
    other_versions = set()
    for toolkit in filter(None, map(_query_toolkit, _iterate_nvcc_paths(major_version))):
        if toolkit.version.split(".")[0] == major_version:
            return toolkit
        other_versions.add(toolkit.version)
    found = f"only nvcc {', '.join(sorted(other_versions))}" if other_versions else "no nvcc"
    raise ImportError(f"torch needs CUDA toolkit {major_version}, but {found} was found")


def build_library(path: Path, toolkit: Toolkit, architecture: str) -> None:
    """Compile the kernels into the file `path`, unless a concurrent process does so first.

    Raises:
        ImportError: The build fails. Its output is in a file beside `path`.
    """
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    log_path = path.with_suffix(".log")
    with log_path.open("a") as log_file, tempfile.TemporaryDirectory() as temporary_directory:
        fcntl.flock(log_file, fcntl.LOCK_EX)
        if path.exists():
            return
        log_file.truncate(0)
        build_directory = Path(temporary_directory)
        environment = _prepare_environment(toolkit, architecture, build_directory)
        if not ("CXX" in environment or shutil.which("c++", path=environment["PATH"])):
            raise ImportError("its compilation needs a C++ compiler, such as g++")
        log.warning("Compiling gsplat once with %s, which takes minutes.", toolkit.directory)
        process = subprocess.run(
            [sys.executable, "-P", "-c", BUILD_SCRIPT],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            check=False,
        )
        library_path = build_directory / EXTENSION_NAME / f"{EXTENSION_NAME}.so"
        if process.returncode or not library_path.exists():
            raise ImportError(f"its compilation failed, see {log_path}")
        with write_atomically(path, overwrite=True) as file:
            file.write(library_path.read_bytes())


def _prepare_environment(
    toolkit: Toolkit, architecture: str, build_directory: Path
) -> dict[str, str]:
    """Return the environment variables for a build in `build_directory`."""
    import ninja

    # NVIDIA's wheels lack the unversioned name that the linker looks for.
    if runtime_path := next(toolkit.directory.glob("lib/libcudart.so.*"), None):
        (build_directory / "libcudart.so").symlink_to(runtime_path)
    search_paths: dict[str, list[Path | str | None]] = {
        "PATH": [toolkit.directory / "bin", ninja.BIN_DIR, os.environ.get("PATH"), os.defpath],
        "LIBRARY_PATH": [build_directory, os.environ.get("LIBRARY_PATH")],
        "CPLUS_INCLUDE_PATH": [  # for conda's layout, which torch does not know
            *toolkit.directory.glob("targets/*/include"),
            os.environ.get("CPLUS_INCLUDE_PATH"),
        ],
    }
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    job_count = max(1, min(len(os.sched_getaffinity(0)), memory_bytes // BYTES_PER_BUILD_JOB))
    return {
        "MAX_JOBS": str(job_count),
        **os.environ,
        **{
            name: os.pathsep.join(map(str, filter(None, paths)))
            for name, paths in search_paths.items()
        },
        "CUDA_HOME": str(toolkit.directory),
        "TORCH_CUDA_ARCH_LIST": architecture,
        "TORCH_EXTENSIONS_DIR": str(build_directory),
    }


def _iterate_nvcc_paths(major_version: str) -> Iterator[Path]:
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if directory := os.environ.get(variable):
            yield Path(directory, "bin/nvcc")
    wheels = importlib.util.find_spec("nvidia")  # the namespace package of NVIDIA's wheels
    for directory in (wheels and wheels.submodule_search_locations) or []:
        yield Path(directory, f"cu{major_version}/bin/nvcc")
    if nvcc_path := shutil.which("nvcc"):
        yield Path(nvcc_path)
    yield DEFAULT_TOOLKIT_DIRECTORY / "bin/nvcc"
    pattern = f"{DEFAULT_TOOLKIT_DIRECTORY.name}-{major_version}*/bin/nvcc"
    yield from sorted(DEFAULT_TOOLKIT_DIRECTORY.parent.glob(pattern), reverse=True)


def _query_toolkit(nvcc_path: Path) -> Toolkit | None:
    """Ask nvcc for its directory and version, since `nvcc_path` may be a wrapper script."""

    def search_output(pattern: str, *arguments: str) -> re.Match[str] | None:
        command = [str(nvcc_path.resolve()), *arguments]
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=NVCC_TIMEOUT_S, check=False
        )
        return re.search(pattern, process.stdout + process.stderr)

    try:
        version = search_output(r"release (\d+\.\d+)", "--version")
        directory = search_output(r"_HERE_=(.+)", "--dryrun", "-E", "-x", "cu", os.devnull)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not (version and directory):
        return None
    return Toolkit(Path(directory[1]).resolve().parent, version[1])
