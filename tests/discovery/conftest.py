import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def search_benchmark():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/catalogs.py")))


@pytest.fixture(scope="session")
def large_catalog(search_benchmark, public_data):
    return search_benchmark.load_catalog(public_data / "catalog-3371.json")
