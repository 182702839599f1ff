import re
from pathlib import Path

from setuptools import find_packages, setup

# Folders that users edit at the top of the checkout, and that ship inside the package.
SHIPPED = ["recipes", "ds_configs", "slurm"]

setup(
    name="segre-dist",
    version=re.findall('__version__ = "(.+)"', Path("segre_dist/__init__.py").read_text())[0],
    description="Train and run summarizers that draft a summary and then revise it (SeGRe).",
    license="MIT",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["segre_dist", "segre_dist.*"]),
        "segre_kernels",
        *(f"segre_dist.{folder}" for folder in [*SHIPPED, "recipes.demo_data", "recipes.sweeps"]),
    ],
    package_dir={
        "segre_kernels": "kernels/segre_kernels",
        **{f"segre_dist.{folder}": folder for folder in SHIPPED},
    },
    package_data={"": ["*.yaml", "*.json", "*.jsonl", "*.sh", "*.txt", "*.md", "*.html", "*.css", "py.typed"]},
    install_requires=[
        "torch>=2.11",
        "transformers>=5.17,<6",
        "datasets>=4",
        "huggingface-hub>=1.3",
        "jinja2>=3.1",
        "matplotlib>=3.8",
        "nltk>=3.9",
        "numpy>=1.26",
        "pyarrow>=15",
        "pydantic>=2.7,<3",
        "pyyaml>=6",
        "rapidfuzz>=3.6",
        "regex>=2022.1",
        "rich>=14.1",
        "safetensors>=0.4",
        "tensorboard>=2.16",
        "tokenizers>=0.20",
        "typer>=0.19",
    ],
    extras_require={
        "deepspeed": ["deepspeed>=0.20.4"],
        "flash": ["flash-attn>=2.7"],
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "sacrebleu>=2.4,<3",
            "triton",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["segre = segre_dist.cli:main"]},
)
