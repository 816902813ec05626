"""Recognises files of keys and passwords by name and content, to keep them out of prompts."""

import re

from hybrid_retriever.files.loading import File

_SETTINGS = r"(?:json|ya?ml|toml|ini|cfg|conf|properties|xml)"
_NAME = re.compile(
    rf"""(?ix)
    (?!.*[._-](?:example|sample|template|dist)\b)
    (?: (?:.*[._-])? id_(?:rsa|dsa|ecdsa|ed25519) (?:[_-][\w-]*)? | ssh_host_\w+_key
      | .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|tfstate|tfvars|env|envrc|secrets?)
      | .*\.(?:tfstate|tfvars)\.(?:json|\d+)
      | .*\.env\.(?:local|dev|development|test|staging|prod|production)
      | (?:.*[._-])? (?:credentials?|secrets?) (?:\.(?:dev|local|staging|prod|production))?
        \.{_SETTINGS}
      | (?:client_secret|service[_-]?account).*\.json | .*(?:credentials|accessKeys)\.csv
      | [._]? (?:credentials|git-credentials|secrets|netrc|pgpass|htpasswd|pypirc) | .*kubeconfig
    )
    (?:\.(?:bak|backup|old|orig|gz)|~)*"""
)
# Formats in which settings are kept. Pages and code are read, with any private key masked.
_PAGE_OR_CODE = re.compile(
    r"\.(?:md|markdown|mdx|rst|adoc|tex|x?html?|eml|mbox|ipynb|rtf|pdf|csv|tsv|jsonl|ndjson"
    r"|pyi?|[cm]?[jt]sx?|java|kt|scala|go|rs|[ch](?:pp|c|h|xx)?|cs|rb|php|swift|sql)"
)
_HEAD, _SMALL = 256 * 2**10, 16 * 2**10
_KEY_FILE = re.compile(
    r"(?s)\W*+(?:PuTTY-User-Key-File-\d|(?:#[^\n]*\n)*+AGE-SECRET-KEY-1"
    r"|(?=Bag Attributes|BEGIN )(?=.*PRIVATE KEY).*END [A-Z ]{1,40}\W*+\Z)"
)
# A file is of one of these formats if it matches all of the format's patterns.
_FORMATS = {
    "Terraform state": (r'\A\W*"version"', r'"terraform_version"\s*:', r'"(?:lineage|serial)"\s*:'),
    "a service account's key": (r"\A[^\w\[]*\{", r'"private_key"\s*:\s*"-+BEGIN', '"client_email"'),
    "a private key": (r"\A[^\w\[]*\{", r'"kty"\s*:', r'"[dk]"\s*:\s*"[\w-]{20}'),
    "a Kubernetes login": (r"(?m)^kind: Config\b", r"(?:client-key-data|token|password): +\S{8}"),
    "a Kubernetes secret": (r"(?m)^kind: Secret\b", r"(?m)^(?:stringD|d)ata:\s+\S+: +[^\s{$<]"),
    "a registry login": (r'\A\W*"auths"\s*:', r'"auth"\s*:\s*"[^"]'),
}
_SETTING = re.compile(
    r"""(?:export |set |\$env:|- )?["']?[\w./:@-]+["']? *(?:=|:(?: |$))|\[.*\]$"""
)
_SECRET_SETTING = re.compile(
    r"""(?imx)
    (?: passw(?:or)?d | passphrase | [_.-](?:pass|pwd) | secret | token
      | (?:api|access|secret|private|signing|encryption|account)[_.-]?key )
    ["']?\ *[=:]\ *["']? ([^\s"']{8,200}+) (?:["']|[ \r]*$|\ +\#)
    | ://[^\s:/@]{0,100}:([^\s/@]{8,200})@"""
)
_PLACEHOLDER = re.compile(
    r"(?i)^[$<{%\[/~.]|[({]|://|example|change|your|xxx|\*\*\*|placeholder|dummy|redacted"
)


def by_name(name: str) -> str | None:
    """Returns why a file of this name is taken to hold credentials, or None."""
    return "its name is that of a private key or credentials" if _NAME.fullmatch(name) else None


def by_content(file: File) -> str | None:
    """Returns why the content is taken to be credentials, or None for a page about them."""
    # All our patterns are ASCII, and dropping the zero bytes turns UTF-16 into ASCII too.
    text = file.data[:_HEAD].replace(b"\0", b"").decode("ascii", "replace")
    if _KEY_FILE.match(text):
        return "it is a private key"
    if _PAGE_OR_CODE.fullmatch(file.kind):
        return None
    for what, marks in _FORMATS.items():
        if all(re.search(mark, text) for mark in marks):
            return f"it holds credentials ({what})"
    if _is_settings(text) and any(map(_is_secret, _SECRET_SETTING.finditer(text))):
        return "it holds credentials (a password or token among its settings)"
    return None


def _is_settings(text: str) -> bool:
    """Whether the text is a small settings file. A long one is more likely data or a schema."""
    lines = [line.strip("\ufffd \t") for line in text.splitlines()] if len(text) <= _SMALL else []
    lines = [line for line in lines if line and not line.startswith(("#", ";"))]
    settings = sum(bool(_SETTING.match(line)) for line in lines)
    return bool(lines) and (lines[0].startswith("{") or 3 * settings >= 2 * len(lines))


def _is_secret(setting: re.Match[str]) -> bool:
    """Whether the value looks real. A plain word, as in `password: required`, does not."""
    value = setting[1] or setting[2]
    is_random = re.search(r"\d", value) or len(re.findall(r"[a-z][A-Z]", value)) > 3
    return bool(is_random) and not _PLACEHOLDER.search(value)
