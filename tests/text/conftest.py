from fixtures import backend, gpu  # noqa: F401
