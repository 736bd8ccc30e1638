"""The version is stated here because importlib.metadata is slow to import."""

__version__ = "0.3.0"
