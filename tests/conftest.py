import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import chromadb
import pytest
from chromadb.config import Settings
from hypothesis import HealthCheck, settings

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli import vector_cache
from hybrid_retriever.store.collection_cache import CACHE_VARIABLE
from tests import windows
from tests.samples import HELP, WordEmbedder, tenants

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
QUIET = Settings(anonymized_telemetry=False)


PRELUDE = "import os, sys\nfrom hybrid_retriever import *\nfrom tests.samples import *\n"


def in_own_mounts(mount, folder, code):
    """Runs Python after a mount command that only it sees, and returns what it prints."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("it needs Linux's mount namespaces")
    python = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(folder)]
    command = [*unshare, "sh", "-c", f'{mount} && exec "$@"', str(folder), *python]
    return subprocess.check_output(command, text=True, timeout=120).strip()


def read_only(folder, code):
    return in_own_mounts('mount --bind -o ro "$0" "$0"', folder, code)


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """Keeps what tests remember of collections and searches out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("collections")))
        patch.setenv(vector_cache.CACHE_VARIABLE, str(tmp_path_factory.mktemp("searches")))
        yield


@pytest.fixture(scope="session", autouse=True)
def bytecode_cache(tmp_path_factory):
    """Where bytecode may not be written, each child process would compile chromadb again."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode:
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        yield


@pytest.fixture
def windows_rule(tmp_path):
    with windows.enforced(tmp_path):
        yield


@pytest.fixture(scope="session")
def help_index():
    """The real default model. Tests must not write to it."""
    with HybridIndex() as index:
        index.add(HELP.values(), HELP.keys())
        yield index


@pytest.fixture(scope="session")
def tenant_index():
    with HybridIndex() as index:
        index.add(*tenants())
        yield index


@pytest.fixture
def index():
    with HybridIndex(embedder=WordEmbedder()) as index:
        yield index


@pytest.fixture
def chroma(tmp_path):
    client = chromadb.PersistentClient(tmp_path / "chroma", QUIET.model_copy())
    yield client
    client.close()


class ChromaServer:
    def __init__(self, folder):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self._folder = folder

    def start(self):
        program = Path(sys.executable).with_name("chroma")
        place = ["--path", self._folder, "--host", "127.0.0.1", "--port", str(self.port)]
        self._process = subprocess.Popen([program, "run", *place], stdout=subprocess.DEVNULL)
        for _ in range(300):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.1)
        raise TimeoutError("chroma run did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def client(self):
        return chromadb.HttpClient("127.0.0.1", self.port, settings=QUIET.model_copy())


@pytest.fixture(scope="session")
def chroma_server(tmp_path_factory):
    server = ChromaServer(tmp_path_factory.mktemp("server"))
    server.start()
    yield server
    server.stop()
