"""How searches share the cores."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hybrid_retriever.support import background
from tests.conftest import PRELUDE
from tests.samples import HELP, OFF_TOPIC, PARAPHRASE


def test_no_more_run_at_once_than_there_are_cores(monkeypatch):
    monkeypatch.setattr(background._threads, "cores", 2)
    monkeypatch.setattr(background, "_CORE_WAIT_SECONDS", 60)
    running, seen, pair = set(), [], threading.Barrier(2, timeout=30)

    def work():
        running.add(threading.get_ident())
        pair.wait()
        seen.append(len(running))
        pair.wait()
        running.remove(threading.get_ident())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(background.on_a_core, [work] * 40))
    assert seen == [2] * 40


def test_slow_or_failed_work_holds_nobody_up_for_long(monkeypatch):
    monkeypatch.setattr(background._threads, "cores", 1)
    together = threading.Barrier(3, timeout=30)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(background.on_a_core, [together.wait] * 3)) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        background.on_a_core(lambda: 1 / 0)
    assert not background._threads.queue


def test_two_jobs_run_at_once_and_both_end_before_an_error_is_raised(monkeypatch):
    monkeypatch.setattr(background._threads, "cores", 2)
    pair, ended = threading.Barrier(2, timeout=30), []
    assert sorted(background.side_by_side(pair.wait, pair.wait)) == [0, 1]

    def failing():
        pair.wait()
        raise KeyError

    def slow():
        pair.wait()
        time.sleep(0.05)
        ended.append(True)

    for count, jobs in enumerate([(failing, slow), (slow, failing)], 1):
        with pytest.raises(KeyError):
            background.side_by_side(*jobs)
        assert len(ended) == count


def test_a_job_that_the_spare_thread_has_not_begun_is_done_once_by_its_caller(monkeypatch):
    monkeypatch.setattr(background._threads, "cores", 2)
    freed, drained, doers = threading.Event(), threading.Event(), []
    background._threads.offer(lambda: freed.wait(30))
    background.side_by_side(lambda: doers.append(threading.get_ident()), int)
    freed.set()
    background._threads.offer(drained.set)
    assert drained.wait(30) and doers == [threading.get_ident()]


def test_alone_in_a_batch_and_in_a_crowd_a_query_gets_the_same(help_index):
    queries = [PARAPHRASE, OFF_TOPIC, "ERR-4012", "tell me more", *HELP.values()]
    alone = [help_index.search(query) for query in queries]
    assert help_index.search_many(queries) == alone
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(help_index.search, queries * 5)) == alone * 5


def test_a_thread_can_search_after_the_main_one_has_ended():
    code = """
import threading
index = HybridIndex()
index.add(HELP.values(), HELP.keys())
index.search("refund")

def serve():
    threading.main_thread().join()
    print(index.search(PARAPHRASE)[0].id, index.search_many([PARAPHRASE, "a"])[0][0].id)

threading.Thread(target=serve).start()
"""
    printed = subprocess.check_output([sys.executable, "-c", PRELUDE + code])
    assert printed.split() == [b"returns"] * 2
