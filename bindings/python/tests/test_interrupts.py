"""Ctrl-C stops a long run on the CPU."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import serrate


class Run:
    """A chain of products whose first and last results are outputs, and a SIGINT once the first is written."""

    def __init__(self, layers):
        graph = serrate.Graph()
        graph.add_input("x0", "float32", ("rows", 256))
        graph.add_constant("weight", np.eye(256, dtype=np.float32))
        for i in range(layers):
            graph.add_node("MatMul", [f"x{i}", "weight"], f"x{i + 1}")
        self.out = {name: np.zeros((2048, 256), np.float32) for name in ("x1", f"x{layers}")}
        for name in self.out:
            graph.add_output(name)
        self.first, self.last = self.out.values()
        self.model = serrate.Model(graph, optimize=False)

    def __call__(self):
        self.model.run({"x0": np.ones_like(self.first)}, out=self.out)

    def interrupt(self):
        while not self.first[0, 0]:
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    def interrupted(self):
        thread = threading.Thread(target=self.interrupt)
        thread.start()
        try:
            self()
        finally:
            thread.join()


def test_ctrl_c_stops_a_run_before_its_end(on_sigint):
    on_sigint(signal.default_int_handler)
    run = Run(2000)
    with pytest.raises(KeyboardInterrupt):
        run.interrupted()
    assert not run.last.any()
    assert run.model.run({"x0": np.ones((1, 256), np.float32)})["x2000"].all()


def test_a_handler_that_raises_nothing_loses_no_result(on_sigint):
    run, seen = Run(100), []
    on_sigint(lambda *_: seen.append(True))
    run.interrupted()
    assert (seen, run.last.all()) == ([True], True)


def test_an_ignored_signal_stays_ignored(on_sigint):
    on_sigint(signal.SIG_IGN)
    run = Run(30)
    run.interrupted()
    assert run.last.all()


def test_other_threads_runs_go_on(on_sigint):
    on_sigint(lambda *_: None)
    run = Run(30)
    with ThreadPoolExecutor(1) as pool:
        finished = pool.submit(run)
        run.interrupt()
        finished.result()
    assert run.last.all()
