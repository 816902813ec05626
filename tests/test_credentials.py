"""Keys and passwords stay out of the index, and pages that speak of them do not."""

import base64
import json
import random
import textwrap

import docx
import pytest

from hybrid_retriever import Document, FileReport, HybridIndex
from hybrid_retriever.files import ingestion
from hybrid_retriever.files.loading import CredentialsError
from hybrid_retriever.files.options import Options
from hybrid_retriever.files.walking import Entry
from tests import documents
from tests.samples import WordEmbedder

# Random bytes in the shape of a key.
LINES = textwrap.wrap(base64.b64encode(random.Random(0).randbytes(1209)).decode(), 64)
BEGIN, END = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"
KEY = "\n".join([BEGIN, *LINES, END])
SHORT_KEY = "\n".join([BEGIN, *LINES[:2], LINES[-1], END])
PAGE = f"Install the key.\n\n{KEY}\n\nThen restart nginx."


def leaks(stored):
    text = repr(stored)
    return [line for line in LINES if line[:12] in text or line[-12:] in text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[(n, "words") for n in ("id_rsa", "server.pem", "prod.env", "credentials.json")],
        *[(n, "words") for n in ("terraform.tfstate", "terraform.tfstate.backup", "secrets.yml")],
        ("deploy", KEY),
        ("notes.txt", KEY.encode("utf-16")),
        ("gcp.json", json.dumps({"private_key": KEY, "client_email": "a@b.c"})),
        ("state.json", '{"version": 4, "terraform_version": "1.9", "serial": 3}'),
        ("aws.txt", "[default]\naws_secret_access_key = q8Zr1mVt0PaLw3Xk\n"),
        ("vars", "export DB_HOST=db\nexport DB_PASSWORD='h4nter-22x'\n"),
        ("app.yaml", "database:\n  url: postgres://app:s3cr3tpw9@db/app\n"),
        ("cluster", "kind: Config\nusers:\n- user:\n    token: abcdefghijk\n"),
    ],
)
def test_a_file_of_credentials_is_read_only_if_named(index, tmp_path, name, content):
    (file := tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())
    reason = index.add_files(tmp_path).skipped[file]
    assert ("credentials" in reason or "private key" in reason) and not len(index)
    with pytest.raises(CredentialsError):  # as the MCP server reads it
        ingestion.ingest(Entry(file, str(file), Options(), is_named=True), FileReport())
    assert index.add_files(file).files == 1 and not leaks(index.get())
    report = index.add_files(tmp_path)
    assert (len(index), report.exposed, "compact()" in str(report)) == (0, [file], True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("credentials.md", "Choose a password.\n\npassword: hunter2000\n"),
        ("secrets.py", "def token():\n    return os.environ['TOKEN']\n"),
        ("id_rsa.pub", "ssh-rsa AAAA me"),
        ("prod.env.example", "DB_PASSWORD=changeme123"),
        ("compose.yaml", "environment:\n  DB_PASSWORD: ${DB_PASSWORD_1}"),
        ("en.json", '{"password": "Password", "token": "Verification"}'),
        ("pem.md", f"A key starts with {BEGIN} and ends with {END}, as internationalisation has."),
    ],
)
def test_a_file_that_only_speaks_of_them_is_read_whole(index, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    report = index.add_files(tmp_path)
    assert (report.files, report.notes) == (1, {})
    assert "[masked]" not in repr(index.get())


def word(path, text):
    document = docx.Document()
    for line in text.split("\n"):
        document.add_paragraph(line)
    document.save(path)


WRITERS = {
    "a.md": lambda path, text: path.write_text(text),
    "front.md": lambda path, text: path.write_text(f"---\nkey: {json.dumps(text)}\n---\n{text}"),
    "a.txt": lambda path, text: path.write_text(text, "utf-16"),
    "a.html": lambda path, text: path.write_text(text.replace("\n", "<br>")),
    "a.py": lambda path, text: path.write_text(f"KEY = {text!r}"),
    "A.java": lambda path, text: path.write_text(
        "String key = " + " +\n".join(json.dumps(line) for line in text.splitlines(True))
    ),
    "a.eml": lambda path, text: path.write_text(f"Subject: Re\n\n{textwrap.indent(text, '> ')}"),
    "a.jsonl": lambda path, text: path.write_text(json.dumps({"text": text, "raw": [text]})),
    "a.csv": lambda path, text: path.write_text(f"text\n{text}"),
    "a.xlsx": lambda path, text: documents.workbook(path, Keys=[["id", "text"], ["a", text]]),
    "a.ipynb": documents.notebook,
    "a.docx": word,
    "a.pdf": lambda path, text: documents.pdf(path, text.split("\n")[:5], text.split("\n")[5:]),
}


@pytest.mark.parametrize("key", [KEY, SHORT_KEY], ids=["long", "short"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_page_is_read_with_its_key_masked(index, tmp_path, name, key):
    WRITERS[name](tmp_path / name, PAGE.replace(KEY, key))
    report = index.add_files(tmp_path, chunk_size=200)
    assert not leaks(index.get())
    assert "restart nginx" in " ".join(document.text for document in index)
    assert "a private key in it is masked" in report.notes[tmp_path / name]


def test_what_an_earlier_release_indexed_is_dropped_and_named(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    texts = {"guide.md": PAGE, "id_rsa": KEY, "plain.md": "Nothing to hide."}
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as index:
        for name, text in texts.items():
            (file := folder / name).write_text(text)
            about = {"source": str(file), "path": str(file), "line": 1, "acl": "hr"}
            about["file_stamp"] = f"{0:016x}/1"
            index.add_documents([Document(f"{name}#{0:016x}", text, about)])
        report = index.add_files(folder)
        assert (report.unchanged, report.exposed) == (0, [folder / "guide.md", folder / "id_rsa"])
        assert {document.metadata["acl"] for document in index} == {"hr"}
        index.compact()
        assert not index.add_files(folder).exposed
    assert not leaks([file.read_bytes() for file in (tmp_path / "kb").rglob("*") if file.is_file()])
