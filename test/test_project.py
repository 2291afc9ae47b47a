"""The import order, and the manual's examples."""

import ast
import re
import shlex
import shutil
from importlib.util import resolve_name
from pathlib import Path

import pytest

from sago_ros import save_scene

ROOT = Path(__file__).parents[1]
LAYERS = [  # each imports only from those before it
    *("errors", "settings", "utils", "geometry", "scene", "io", "render"),
    *("interfaces", "result", "recorder", "sheet", "text", "tracking", "planning", "mff"),
    *("pipeline", "dispatch", "self_check", "assets", "objects", "workspace", "registration"),
    *("inventory", "search", "segmenter"),
    *("evaluate", "viewer", "nodes", "cli", "__init__", "__main__"),
]
ROS = re.compile(r"rclpy|rcl_interfaces|tf2_ros|std_srvs|ament_\w+|\w+_msgs")
EXECUTED_COMMANDS = ("info", "render", "segment", "objects", "export", "align")  # not the servers


def list_imports(source, package):
    """Yield each imported name as its absolute dotted path, split at the dots."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_relative_imports_are_resolved():
    imports = list_imports("from ..nodes import run_nodes\nfrom . import up", "sago_ros.geometry")
    assert list(imports) == [["sago_ros", "nodes", "run_nodes"], ["sago_ros", "geometry", "up"]]


def test_each_layer_imports_only_those_before_it_and_only_nodes_import_ros():
    for path in (ROOT / "sago_ros").rglob("*.py"):
        layer = path.relative_to(ROOT / "sago_ros").with_suffix("").parts[0]
        own_package = ".".join(path.relative_to(ROOT).parent.parts)
        for package, *inner in list_imports(path.read_text(), own_package):
            assert layer == "nodes" or not ROS.fullmatch(package), path
            assert package != "unittest", path
            if package == "sago_ros" and inner[0] in LAYERS:
                assert LAYERS.index(inner[0]) <= LAYERS.index(layer), (path, inner)
            elif package == "sago_ros":
                assert layer == "cli" or inner == ["__version__"], (path, inner)


def list_code_blocks(page):
    return re.findall(r"```(python|sh|text)\n(.*?)```", page.read_text(), re.DOTALL)


def list_commands(code):
    """Return the arguments of each line of a shell block that is one of `EXECUTED_COMMANDS`."""
    lines = re.findall(f"^sago (?:{'|'.join(EXECUTED_COMMANDS)}).*", code.replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def has_examples(page):
    blocks = list_code_blocks(page)
    return any(language == "python" or list_commands(code) for language, code in blocks)


@pytest.mark.parametrize(
    "page",
    [p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if has_examples(p)],
    ids=lambda p: p.name,
)
def test_the_examples_of_a_page_run_in_order_on_the_demo_scene(
    page, sago, demo, demo_files, tmp_path
):
    shutil.copy(demo_files[0], "scene.ply")
    shutil.copy(demo_files[1], "camera.json")
    save_scene(demo.scene, "capture.spz")
    namespace = {}
    for language, code in list_code_blocks(page):
        if language == "python":
            exec(code, namespace)
        elif language == "text":  # a file, whose first line names it
            (tmp_path / code.split()[1]).write_text(code)
        else:
            for arguments in list_commands(code):
                status, _, errors = sago(*arguments)
                assert status == 0, (arguments, errors)


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], (
                    page,
                    anchor,
                )
