"""Builds the NVML double of nvml.c, and sets its answers."""

import functools
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("nvml.c")
HANG = "hang"
CRASH = "crash"
NOT_SUPPORTED = "error 3"
NO_PERMISSION = "error 4"
TIMEOUT = "error 10"
LOST = "error 15"
RESET_REQUIRED = "error 16"
MISMATCH = "error 18"
UNKNOWN_ERROR = "error 999"
DOUBLE_BIT_EVENT, XID_EVENT = 2, 8
TO_GPU, TO_CPU, TO_SWITCH, TO_UNKNOWN = 0, 1, 2, 255


@functools.cache
def _library(minimal):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-shared", "-fPIC", *(["-DMINIMAL"] if minimal else [])]
        subprocess.run(["cc", *flags, SOURCE, "-o", f"{folder}/library"], check=True)
        return Path(folder, "library").read_bytes()


class Answers:
    """What the double says for the driver or one device. See nvml.c for the queries."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def set(self, **answers):
        """Change answers, even while the library is loaded. None removes one."""
        for query, answer in answers.items():
            if answer is None:
                (self.folder / query).unlink(missing_ok=True)
            else:
                (self.folder / ".draft").write_text(str(answer))
                (self.folder / ".draft").replace(self.folder / query)


class Nvml(Answers):
    def __init__(self, library_folder, minimal=False):
        super().__init__(library_folder / "answers")
        (library_folder / "libnvidia-ml.so.1").write_bytes(_library(minimal))
        self.count = 0
        self.set(init="ok", count=0, version="580.105.08")

    def device(self, handle):
        return Answers(self.folder / str(handle))

    def add_gpu(self):
        """Give the next index to a GPU, and return its handle."""
        self.count += 1
        self.device(self.count).set(handle="ok")
        self.set(count=self.count)
        return self.count
