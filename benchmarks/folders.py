"""Measures search over folders that `add_files` has read.

issues SET CORPUS   SET/questions.json names the files and lines that each issue's fix changed.
answers SET         SET/questions.json has answers, which lie in the files under SET/files.
packing SET         Times those questions with and without `Pack`, on the default model.
cases SET           SET/expected.json says what a search of each file beside it must give.
terms FOLDER        Counts the terms in HTML files that are cut off from their definitions.
"""

import argparse
import json
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
from lxml import html

from benchmarks.common import Table, cached
from benchmarks.timing import medians
from hybrid_retriever import RRF, Document, HybridIndex, Pack
from hybrid_retriever.files import loading, readers
from hybrid_retriever.models import catalogue
from hybrid_retriever.store.opening import is_index

BUDGETS = (2000, 4000)
HITS = 50
ISSUE_COLUMNS = ("nDCG@10 over files", "changed function in the top ten")


def folder_index(folder, embedder):
    """An index in memory of the files in a folder."""
    index = HybridIndex(None, embedder, windows=True)
    index.add_files(folder)
    index.calibrate()
    embedder.save()
    return index


@cache
def questions(folder):
    return json.loads((Path(folder) / "questions.json").read_text(encoding="utf-8"))


def file_of(hit):
    return hit.metadata["relative_path"]


def grades(question, chunks):
    """2 for a chunk that a fix changed, and 1 for its file's others or one with an answer."""
    found = {}
    for chunk in (c for c in chunks if file_of(c) in question["paths"]):
        if "answers" in question:
            starts = (" ".join(_words(answer))[:60] for answer in question["answers"])
            found[chunk.id] = int(any(start in " ".join(_words(chunk.text)) for start in starts))
        else:
            lines = (question.get("lines") or {}).get(file_of(chunk), ())
            found[chunk.id] = 1 + _overlaps(chunk, lines)
    return {id_: grade for id_, grade in found.items() if grade}


def score_issues(search, asked):
    """nDCG@10 over files, and how often a changed function is among the first ten hits.

    `search` takes a query and a number of hits.
    """
    gains, found = [], []
    discounts = 1 / np.log2(np.arange(2, 12))
    for question in asked:
        hits, wanted = list(search(question["query"], HITS)), set(question["paths"])
        files = list(dict.fromkeys(file_of(hit) for hit in hits))
        gain = sum(d for d, file in zip(discounts, files, strict=False) if file in wanted)
        gains.append(gain / discounts[: len(wanted)].sum())
        if lines := question.get("lines"):
            found.append(any(_overlaps(h, lines.get(file_of(h), ())) for h in hits[:10]))
    return float(np.mean(gains)), float(np.mean(found))


def _overlaps(hit, spans):
    first = hit.metadata["line"]
    return any(first <= end and start <= first + hit.text.count("\n") for start, end in spans)


def score_answers(search, asked, budgets=BUDGETS):
    """For each budget of characters, the share of questions whose answer the hits show in it."""
    shown = []
    for question in asked:
        hits = list(search(question["query"], HITS))
        shown.append([_is_shown(question, _within(hits, budget)) for budget in budgets])
    return np.mean(shown, axis=0).tolist()


def score_packed(search, asked, budgets=BUDGETS):
    """The same shares, with `Pack` filling each budget."""
    shown = []
    for question in asked:
        packed = (search(question["query"], stages=[Pack(size, count=len)]) for size in budgets)
        shown.append([_is_shown(question, [(hit, hit.text) for hit in hits]) for hits in packed])
    return np.mean(shown, axis=0).tolist()


def _within(hits, budget):
    """Each hit with its text. The last is cut where the budget ends."""
    for hit in hits:
        if budget > 0:
            yield hit, hit.text[:budget]
        budget -= len(hit.text)


def _is_shown(question, passages):
    """The passages from the right file hold nine in ten of the answer's runs of three words."""
    text = " ".join(text for hit, text in passages if file_of(hit) in question["paths"])
    spaced = f" {' '.join(_words(text))} "
    for answer in map(_words, question["answers"]):
        runs = [" ".join(answer[at : at + 3]) for at in range(max(len(answer) - 2, 1))]
        if sum(f" {run} " in spaced for run in runs) >= 0.9 * len(runs):
            return True
    return False


def _words(text):
    return re.findall(r"\w+", text.lower())


def failed_cases(folder, cases):
    """A line for each case that fails. Each file is indexed alone, with the default model."""
    for name in dict.fromkeys(case["file"] for case in cases):
        with HybridIndex() as index:
            skipped = index.add_files(folder / name).skipped
            for case in (case for case in cases if case["file"] == name):
                if faults := [*skipped.values()] or _faults(case, index):
                    yield f"{case['kind']} ({name}): {'; '.join(faults)}"


def _faults(case, index):
    chunks = index.get()
    hits = index.search(case["query"], 1, abstain=False) if "query" in case else chunks
    if not hits:
        return ["no hit"]
    top, about = _squeezed(_all_text(hits[0])), hits[0].metadata
    faults = [f"lacks {text!r}" for text in case.get("top", ()) if _squeezed(text) not in top]
    for text in case.get("never", ()):
        if any(text in " ".join(_all_text(chunk).split()) for chunk in chunks):
            faults.append(f"holds {text!r}")
    for key, value in case.get("metadata", {}).items():
        if (type(about.get(key)), about.get(key)) != (type(value), value):
            faults.append(f"{key} is {about.get(key)!r}")
    return faults


def _all_text(chunk):
    about = chunk.metadata
    return "\n".join([*about.get("headings", ()), about.get("title", ""), chunk.text])


def _squeezed(text):
    return "".join(text.split())


def cut_terms(folder):
    """How many `dt` terms share no chunk with the start of their definition, and of how many."""
    cut = total = 0
    for path in sorted(folder.rglob("*.html")):
        terms = html.parse(path).xpath("//dt[following-sibling::*[1][self::dd]]")
        terms = [term for term in terms if not term.xpath("ancestor::*[@class='toc']")]
        texts = [chunk.text for chunk in readers.read(loading.load(path))] if terms else []
        chunks = ["".join(_words(text)) for text in texts]
        for term in terms:
            name, meaning = ("".join(_words(e.text_content())) for e in (term, term.getnext()))
            if name and meaning:
                total += 1
                cut += not any(meaning[:20] in chunk.partition(name)[2] for chunk in chunks)
    return cut, total


def _measure(corpus, score, *columns, packed=None):
    with folder_index(corpus, cached(catalogue.ENGLISH)) as index:
        table = Table(f"fusion, on {len(index):,} chunks", *columns)
        table.row("RRF()", *score(partial(index.search, fusion=RRF())))
        table.row("default", *score(index.search))
        if packed:
            table.row("default, with Pack", *packed(index.search))


def score_peers(corpus, asked):
    """The peers on the same issues, with LangChain's splitter for Python at 1,000 characters."""
    from langchain_text_splitters import Language, RecursiveCharacterTextSplitter

    from benchmarks.quality import PEERS, peer_systems

    splitter = RecursiveCharacterTextSplitter.from_language(
        Language.PYTHON, chunk_size=1000, chunk_overlap=0, add_start_index=True
    )
    chunks = {}
    for path in sorted(corpus.rglob("*.py")):
        text, name = path.read_text(encoding="utf-8"), path.relative_to(corpus).as_posix()
        for piece in splitter.create_documents([text]):
            line, id_ = text.count("\n", 0, piece.metadata["start_index"]) + 1, str(len(chunks))
            chunks[id_] = Document(id_, piece.page_content, {"relative_path": name, "line": line})
    documents = [Document(chunk.id, chunk.text) for chunk in chunks.values()]
    table = Table(f"peer, on {len(chunks):,} chunks", *ISSUE_COLUMNS)
    systems = peer_systems(documents, cached(catalogue.ENGLISH), k=HITS)
    for name, search in zip(PEERS, systems, strict=True):
        table.row(name, *score_issues(lambda q, _, s=search: map(chunks.get, s(q)), asked))


def time_packing(corpus, queries):
    """`corpus` is a folder of files, or an index folder that `add_files` has filled."""
    stored = is_index(corpus)
    with HybridIndex(corpus if stored else None) as index:
        if not stored:
            index.add_files(corpus)
        systems = {"no stage": index.search} | {
            f"`Pack({tokens})`": partial(index.search, stages=[Pack(tokens)])
            for tokens in (500, 1000, 2000)
        }
        times = medians(systems, queries)
        table = Table(f"on {len(index):,} chunks", "median ms", "added")
        for name, time in times.items():
            table.row(name, time, f"{time / times['no stage'] - 1:.0%}", digits=2)


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("task", choices=["issues", "answers", "packing", "cases", "terms"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("corpus", type=Path, nargs="?")
    parser.add_argument("--peers", action="store_true", help="on the issues, the peers too")
    options = parser.parse_args()
    folder, corpus = options.folder, options.corpus or options.folder / "files"
    match options.task:
        case "issues":
            score = partial(score_issues, asked=questions(folder))
            _measure(corpus, score, *ISSUE_COLUMNS)
            if options.peers:
                score_peers(corpus, questions(folder))
        case "answers":
            score = partial(score_answers, asked=questions(folder))
            columns = (f"shown in {budget:,} characters" for budget in BUDGETS)
            _measure(corpus, score, *columns, packed=partial(score_packed, asked=questions(folder)))
        case "packing":
            time_packing(corpus, [question["query"] for question in questions(folder)])
        case "cases":
            cases = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
            failed = list(failed_cases(folder, cases))
            print(*failed, f"{len(cases) - len(failed)} of {len(cases)} pass.", sep="\n")
        case "terms":
            cut, total = cut_terms(folder)
            print(f"{cut:,} of {total:,} terms are cut off from their definitions.")


if __name__ == "__main__":
    main()
