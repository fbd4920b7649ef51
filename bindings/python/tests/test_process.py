"""The library as a guest of a process that opened it with dlopen."""

import pytest
from test_threads import run_script


def test_sixteen_callers_share_one_set_of_workers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "32")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    output = run_script("""
        import os, threading
        from concurrent.futures import ThreadPoolExecutor
        together = threading.Barrier(16)
        def call(_):
            together.wait()
            return all(np.allclose(serrate.attention(q, q, q), 1) for _ in range(3))
        with ThreadPoolExecutor(16) as pool:
            print(all(pool.map(call, range(16))), len(os.listdir("/proc/self/task")))
    """)
    is_right, threads = output.split()
    assert is_right == "True"
    assert 1 + 16 < int(threads) <= 1 + 16 + 31


def test_a_full_address_space_gives_the_same_bits_or_an_error():
    # The limits step over one worker's stack, so some leave a new worker next to nothing.
    output = run_script("""
        import os, resource
        x = np.random.default_rng(0).standard_normal((128, 8, 8), np.float32)
        out = np.empty_like(x)
        with serrate.options(threads=8):
            wanted = serrate.attention(x, x, x)
            outcomes = set()
            for spare in range(0, 6 << 20, 60 << 10):
                if os.fork() == 0:
                    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                    resource.setrlimit(resource.RLIMIT_AS, (used + spare, -1))
                    try:
                        with serrate.options(threads=32):
                            os._exit(0 if np.array_equal(serrate.attention(x, x, x, out=out), wanted) else 1)
                    except MemoryError:
                        os._exit(2)
                outcomes.add(os.waitstatus_to_exitcode(os.wait()[1]))
        print(sorted(outcomes - {2}))
    """)
    assert output == "[0]\n"


@pytest.mark.parametrize("step", ["serrate.Model(graph)", "graph.add_constant(str(next(names)), q[0])"])
def test_a_child_can_use_a_graph_that_another_thread_was_using(step):
    output = run_script(f"""
        import itertools, os, signal, threading
        graph = serrate.Graph()
        graph.add_input("x", "float32", [2])
        graph.add_node("Relu", "x", "y")
        graph.add_output("y")
        names, asked = itertools.count(), threading.Semaphore(0)
        def loop():
            while asked.acquire():
                {step}
        threading.Thread(target=loop, daemon=True).start()
        for _ in range(30):
            asked.release(20)
            threading.Event().wait(0.0002)
            if os.fork() == 0:
                signal.alarm(30)
                y = serrate.Model(graph).run({{"x": np.array([-1, 2], np.float32)}})["y"]
                os._exit(0 if y.tolist() == [0, 2] else 1)
            assert os.wait()[1] == 0
        print("all worked")
    """)
    assert output == "all worked\n"
