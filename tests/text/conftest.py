from fixtures import backend, gpu, on_sigint  # noqa: F401
