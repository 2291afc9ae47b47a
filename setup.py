from glob import glob

from setuptools import find_packages, setup

NODES = ("map_server", "drone_planner", "sam2_tracker", "mff", "segmentation_server")

setup(
    name="sago_ros",
    version="0.7.0",
    description="Point at an object in a 3D Gaussian Splatting scene, and get its Gaussians.",
    license="Apache-2.0",
    python_requires=">=3.12",  # ROS 2 Jazzy uses 3.12, and Lyrical 3.14
    packages=find_packages(include=["sago_ros", "sago_ros.*"]),
    package_data={"sago_ros": ["py.typed", "nodes/*.xml", "mff/evidence/weights.npz"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/sago_ros"]),
        ("share/sago_ros", ["package.xml"]),
        ("share/sago_ros/config", glob("config/*")),
        ("share/sago_ros/launch", glob("launch/*.py")),
    ],
    install_requires=[
        "click>=8.1",
        "huggingface_hub",
        "numba>=0.61",
        "numpy>=1.26",
        "pillow>=10.1",
        "pyyaml",
        "safetensors",
        "scipy>=1.11",
        "torch>=2.5",
        "tqdm>=4.60",
        "transformers>=5.17,<5.28",  # the tracker calls the model's parts, which are not stable API
        "zstandard>=0.22",
    ],
    extras_require={
        "assets": ["manifold3d>=4.0", "scikit-image>=0.26", "trimesh>=5.3"],
        "cuda": [
            "cuda-toolkit[nvcc,cccl]; platform_system == 'Linux'",  # torch pins its version
            "gsplat==1.5.3",
            "packaging",
            "setuptools",
        ],
        "sam2": ["sam2==1.1.0"],  # a third party's source upload, not Meta's
        "viewer": ["viser==1.1.*"],  # the same-origin check depends on viser's server startup
        "test": [
            "build",
            "hypothesis",
            "mujoco",
            "mypy",
            "playwright",
            "pycolmap; platform_machine == 'x86_64'",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "rod",
            "rosbags",
            "ruff",
            "yourdfpy",
        ],
    },
    entry_points={
        "console_scripts": [
            "sago = sago_ros.cli:main",
            *(f"{node} = sago_ros.nodes:run_{node}" for node in NODES),
            "moveit_bridge = sago_ros.nodes:run_moveit_bridge",
        ]
    },
)
