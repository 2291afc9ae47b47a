"""Finding the CUDA toolkit and caching gsplat's build, with a real nvcc and without a GPU."""

import os
import sys
import sysconfig

import pytest
import torch

from sago_ros.render import gsplat_kernels
from sago_ros.render.gsplat_kernels import PREBUILT_MODULE, find_toolkit, load_kernels

# In place of gsplat's sources, which take minutes: a module that needs the toolkit and ninja.
SOURCE = """
#include <Python.h>
#include <cuda_runtime.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gsplat_cuda"};
PyMODINIT_FUNC PyInit_gsplat_cuda() {
    int version;
    cudaRuntimeGetVersion(&version);
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "cuda_major_version", version / 1000);
    return module;
}
"""
BUILD_COMMAND = """set -e; nvcc --version; ninja --version
cd "$TORCH_EXTENSIONS_DIR"; mkdir gsplat_cuda
c++ -shared -fPIC -isystem "$CUDA_HOME/include" -I{python_headers} {source} \
    -L"$CUDA_HOME/lib64" -L"$CUDA_HOME/lib" -lcudart -o gsplat_cuda/gsplat_cuda.so
"""


@pytest.fixture
def toolkit():
    try:
        return find_toolkit(torch.version.cuda or "")
    except ImportError as error:
        pytest.skip(str(error))


@pytest.fixture
def isolated_build(monkeypatch, tmp_path):
    """An empty cache, a GPU's architecture, and no CUDA variables. Returns the cache."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setitem(sys.modules, PREBUILT_MODULE, None)  # so that it is restored
    del sys.modules[PREBUILT_MODULE]
    return tmp_path / "cache/sago"


def set_build_command(monkeypatch, command):
    script = f"import subprocess; subprocess.run({command!r}, shell=True, check=True)"
    monkeypatch.setattr(gsplat_kernels, "BUILD_SCRIPT", script)


def test_wrapper_script_resolves_to_its_toolkit(toolkit, monkeypatch, tmp_path):
    wrapper = tmp_path / "bin/nvcc"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec "{toolkit.directory}/bin/nvcc" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert find_toolkit(toolkit.version) == toolkit
    assert gsplat_kernels._query_toolkit(wrapper) == toolkit
    with pytest.raises(ImportError, match=f"toolkit 7, but only nvcc .*{toolkit.version}"):
        find_toolkit("7.5")


def test_build_is_cached_and_loads_without_tools(toolkit, isolated_build, monkeypatch, tmp_path):
    source = tmp_path / "module.cpp"
    source.write_text(SOURCE)
    headers = sysconfig.get_path("include")
    set_build_command(monkeypatch, BUILD_COMMAND.format(source=source, python_headers=headers))
    monkeypatch.setattr(gsplat_kernels, "find_toolkit", lambda _: toolkit)
    monkeypatch.setenv("PATH", os.defpath)
    load_kernels()

    del sys.modules[PREBUILT_MODULE]
    monkeypatch.setenv("PATH", "")
    monkeypatch.delattr(gsplat_kernels, "find_toolkit")
    load_kernels()
    from gsplat import csrc  # as gsplat's own loader does

    assert csrc.cuda_major_version == int(toolkit.version.split(".")[0])
    assert csrc.__spec__.name == "gsplat_cuda"  # which pybind11 reads
    assert sorted(path.suffix for path in isolated_build.iterdir()) == [".log", ".so"]


def test_failed_build_names_its_log_and_caches_nothing(toolkit, isolated_build, monkeypatch):
    set_build_command(monkeypatch, "echo no such header; exit 1")
    monkeypatch.setattr(gsplat_kernels, "find_toolkit", lambda _: toolkit)
    with pytest.raises(ImportError, match="compilation failed") as failure:
        load_kernels()
    (log_path,) = isolated_build.iterdir()
    assert str(log_path) in str(failure.value)
    assert "no such header" in log_path.read_text()


def test_damaged_build_is_named(isolated_build):
    path = gsplat_kernels.get_library_path("9.0")
    isolated_build.mkdir(parents=True)
    path.write_bytes(b"truncated")
    with pytest.raises(ImportError, match="delete its build") as failure:
        load_kernels()
    assert str(path) in str(failure.value)
