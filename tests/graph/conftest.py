from fixtures import backend, gpu, place  # noqa: F401
