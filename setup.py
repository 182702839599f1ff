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
    python_requires=">=3.15",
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
        "torch>=2.16",
        "transformers>=5.27,<6",
        "datasets>=5.3",
        "huggingface-hub>=2.9",
        "jinja2>=3.1",
        "matplotlib>=3.11",
        "nltk>=3.10",
        "numpy>=2.6",
        "openpyxl>=3.1",
        "protobuf>=7",
        "pyarrow>=27",
        "pydantic>=2.14,<3",
        "pyyaml>=6",
        "rapidfuzz>=4.1",
        "regex>=2027.1",
        "rich>=15",
        "safetensors>=0.8",
        "sentencepiece>=0.2.3",
        "tensorboard>=2.22",
        "tokenizers>=0.23",
        "typer>=0.37",
    ],
    extras_require={
        "deepspeed": ["deepspeed>=0.20.4"],
        "flash": ["flash-attn>=2.8"],
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "peft>=0.22",
            "pytest>=9.2",
            "pytest-xdist",
            "ruff",
            "sacrebleu>=2.6,<3",
            "triton>=3.9",
            "types-openpyxl",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["segre = segre_dist.cli:main"]},
)
