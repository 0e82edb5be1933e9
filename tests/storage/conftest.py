from tests.storage.clouds import azurite, folder, gcs  # noqa: F401
