#!/usr/bin/env bash
# Create .venv and install/. `setup.sh demo` installs what the demo needs; `setup.sh all` adds
# every extra and the test tools. Steps whose inputs have not changed are skipped.
set -eo pipefail
cd "$(dirname "$0")/.."
level=${1:-all}
python=python$(cat .python-version)  # the latest that the ROS wheels are built for
"$python" -V &>/dev/null || python=python3
python=${PYTHON:-$python}

fail() { echo "Error: $*" >&2; exit 1; }
pip_install() { python -m pip install --quiet "$@"; }

# run_once STEP FILE...: run the function STEP, unless it has already run on these files' contents.
run_once() {
  local stamp=.venv/.$1 sum
  sum=$({ pwd; cat scripts/setup.sh "${@:2}"; } | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" = "$sum" ] && return
  echo "Setting up: $1"
  "$1"
  echo "$sum" > "$stamp"
}

install_library() {
  local pins=()
  # apt's ROS packages are compiled against the system's numpy, so keep its major version.
  if $real_ros; then pins=("numpy==$(python -c 'import numpy; print(numpy.__version__[0])').*"); fi
  pip_install --upgrade pip "setuptools<80" wheel
  pip_install "${pins[@]}" --editable ".$(command -v nvidia-smi >/dev/null && echo '[cuda]')" \
    colcon-{core,cmake,ros,python-setup-py,recursive-crawl,package-selection} \
    colcon-{package-information,bash,library-path,defaults,output,test-result}
  command -v cmake >/dev/null || pip_install "cmake<4"
}

install_extras() {
  # Pin the installed torch and numpy, so that nothing below replaces a user's own builds.
  local pins
  mapfile -t pins < <(python -m pip list --format=freeze | grep -E '^(torch|numpy)==')
  pip_install "${pins[@]}" torchvision
  SAM2_BUILD_CUDA=0 pip_install "${pins[@]}" --no-build-isolation --editable ".[assets,cuda,sam2,test,viewer]"
}

install_browser() {
  command -v chromium >/dev/null || command -v chromium-browser >/dev/null && return
  if [ "$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then
    apt-get update -qq && apt-get install -qq chromium
  else  # a per-user installation, which needs no root
    python -m playwright install chromium
  fi
}

install_ros_wheels() {
  [ "$(uname -sm)" = "Linux x86_64" ] || fail "ROS wheels exist only for x86-64 Linux:" \
    "source a ROS 2 installation first, or use the library alone with 'pip install .'."
  local names=("rclpy[fastrtps]" {sensor,visualization,shape,diagnostic}-msgs std-srvs ament-cmake
    ament-package ament-cmake-include-directories rosidl-default-generators rosidl-core-generators)
  case $distro in
    kilted) names+=(ament-cmake-ros-core) ;;
    jazzy) names+=(ament-cmake-{ros,gmock,gtest,pytest} python-cmake-module) ;;
    *) fail "ROS_WHEELS must be jazzy or kilted, but is $distro." \
      "Other distributions have no wheels: source their installation instead." ;;
  esac
  pip_install "${names[@]/#/ros-$distro-}"
  # The wheels refer to the Python headers of the machine that built them.
  sed -i -E 's#(INTERFACE_INCLUDE_DIRECTORIES) ".*include/python3.*"#\1 ""#' \
    .venv/share/*/cmake/export_*__rosidl_generator_pyExport.cmake
  grep -q AMENT_PREFIX_PATH .venv/bin/activate || cat >> .venv/bin/activate <<'END'
export AMENT_PREFIX_PATH="$VIRTUAL_ENV" CMAKE_PREFIX_PATH="$VIRTUAL_ENV"
END
}

build_workspace() {
  local paths=(. sago_msgs)
  $real_ros || paths+=(scripts/tf2_msgs)
  # Run with the venv's Python, so that the nodes find torch.
  python -m colcon build --symlink-install --base-paths "${paths[@]}" \
    --cmake-args -Wno-dev --no-warn-unused-cli -DPython3_EXECUTABLE="$(command -v python)"
}

command -v c++ >/dev/null || fail "A C++ compiler is needed: sudo apt install build-essential"
if [ ! -e .venv/bin/activate ]; then
  shared=()
  if [ -n "$ROS_DISTRO" ]; then  # rclpy from apt loads only in the system's Python
    python=${PYTHON:-/usr/bin/python3} shared=(--system-site-packages)
  fi
  "$python" -c 'import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 15))' ||
    fail "ROS 2 needs Python 3.12 to 3.14, not $("$python" -V): set PYTHON to another interpreter."
  "$python" -m venv "${shared[@]}" .venv || fail "Cannot make .venv: sudo apt install python3-venv"
fi
real_ros=$(sed -n 's/^include-system-site-packages = //p' .venv/pyvenv.cfg)
if $real_ros && [ -z "$ROS_DISTRO" ]; then
  fail "Source the ROS 2 that .venv was made with, or run 'make clean'."
elif ! $real_ros && [ -d "/opt/ros/$ROS_DISTRO/lib" ]; then
  fail ".venv was made without ROS 2 sourced: use a fresh shell, or run 'make clean'."
fi
# Lyrical has no wheels. Kilted is the closest release that has them, and also uses Fast DDS 3.
distro=${ROS_WHEELS:-kilted}

source .venv/bin/activate
run_once install_library setup.py
$real_ros || { run_once install_ros_wheels; source .venv/bin/activate; }
[ "$level" = demo ] || { run_once install_extras setup.py; run_once install_browser; }
[ -e install/setup.bash ] || rm -f .venv/.build_workspace
run_once build_workspace setup.py package.xml config/* launch/*.py sago_msgs/*.* sago_msgs/*/*
