import threading

import pytest
import serrate


def test_the_cpu_comes_first_and_each_gpu_follows():
    found = serrate.devices()
    assert [info.device for info in found] == ["cpu", *(f"cuda:{i}" for i in range(serrate.cuda_info().device_count))]
    assert found[0].path == "cpu"
    assert found[0].compute_capability is None
    assert found[0].memory_bytes > 0
    assert found[0] == serrate.device_info()


def test_options_nest_and_end_with_their_block():
    before = serrate.device_info().processors
    with serrate.options(threads=3):
        with serrate.options(force_portable=True):
            assert serrate.device_info().processors == 3
        with serrate.options(threads=5):
            assert serrate.device_info().processors == 5
        assert serrate.device_info().processors == 3
    assert serrate.device_info().processors == before


def test_options_leave_other_threads_alone():
    seen = []
    with serrate.options(threads=777):
        thread = threading.Thread(target=lambda: seen.append(serrate.device_info().processors))
        thread.start()
        thread.join()
    assert seen == [serrate.device_info().processors]


@pytest.mark.parametrize("threads", [-1, 1.5, "2", 10**6, 2**40])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(serrate.InvalidArgumentError, match="threads is"), serrate.options(threads=threads):
        serrate.device_info()


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:1", 0, None])
def test_a_bad_device_name_is_refused(device):
    with pytest.raises(serrate.InvalidArgumentError, match="'cpu', 'cuda' or 'cuda:N'"):
        serrate.device_info(device)


def test_a_missing_gpu_is_an_error_and_never_the_cpu():
    with pytest.raises(serrate.UnavailableError):
        serrate.DeviceArray([1.0], f"cuda:{serrate.cuda_info().device_count}")


def test_the_portable_path_can_be_forced(gpu):
    info = serrate.device_info("cuda")
    assert info.path == ("hopper" if info.compute_capability == (9, 0) else "portable")
    with serrate.options(force_portable=True):
        assert serrate.device_info("cuda").path == "portable"
