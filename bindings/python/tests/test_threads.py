"""Threads, garbage collection, forks and exits."""

import gc
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import attention_reference as reference
import numpy as np
import serrate
from attention_reference import assert_close, make_qkv

OFFSETS = [0, 3, 3, 12]


def run_script(body):
    script = "import numpy as np, serrate\nq = np.ones((512, 4, 32), np.float32)\n" + textwrap.dedent(body)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_many_threads_get_their_own_results(place):
    def check(seed):
        qkv = make_qkv(12, seed=seed)
        assert_close(place.run(serrate.attention, *qkv, OFFSETS), reference.packed(*qkv, OFFSETS)[0])

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(check, range(128)))


def test_python_runs_while_a_call_does():
    # The call writes the first sequence's rows long before the last's. A thread that held the GIL throughout would
    # let this one see neither or both.
    q = np.ones((16384, 1, 64), np.float32)
    seen_halfway = False
    for _ in range(50):
        out = np.zeros_like(q)

        def call(out=out):
            with serrate.options(threads=1):
                serrate.attention(q, q, q, range(0, 16385, 512), out=out)

        thread = threading.Thread(target=call)
        thread.start()
        while thread.is_alive():
            written = out[::512, 0, 0].tolist()  # One copy under the GIL.
            seen_halfway |= 0 < np.count_nonzero(written) < len(written)
        if seen_halfway:
            break
    assert seen_halfway


def test_inputs_survive_collections_during_calls(backend):
    qkv = make_qkv(12)
    wanted = backend.run(serrate.attention, *qkv, OFFSETS)
    done = threading.Event()

    def collect():
        while not done.wait(0.001):
            gc.collect(1)
            np.full(qkv[0].shape, np.nan, np.float32)  # Overwrites memory that was freed too early.

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        for _ in range(10_000 if backend.device == "cpu" else 500):
            with serrate.options(threads=1):
                out = serrate.attention(*map(backend.put, qkv), OFFSETS)
            assert (backend.get(out) == wanted).all()
    finally:
        done.set()
        collector.join()


def test_the_interpreter_exits_under_running_calls(backend):
    output = run_script(f"""
        import threading
        started = threading.Barrier(3)
        def loop():
            serrate.attention(q, q, q)
            started.wait()
            while True:
                array = serrate.DeviceArray(q, {backend.device!r})
                serrate.attention(array, array, array)
        for _ in range(2):
            threading.Thread(target=loop, daemon=True).start()
        started.wait()
        threading.Event().wait(0.05)
        print("leaving")
    """)
    assert output == "leaving\n"


def test_a_forked_child_can_use_threads_after_its_parent():
    output = run_script("""
        import os, signal
        with serrate.options(threads=2):
            serrate.attention(q, q, q)
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(0 if np.allclose(serrate.attention(q, q, q), 1) else 1)
            print(os.wait()[1], np.allclose(serrate.attention(q, q, q), 1))
    """)
    assert output == "0 True\n"


def test_no_framework_is_imported():
    output = run_script("""
        import sys
        serrate.attention(q, q, q)
        print(sorted({"torch", "jax", "cupy", "ml_dtypes"} & set(sys.modules)))
    """)
    assert output == "[]\n"
