"""Device names, such as /job:worker/replica:0/task:3/device:GPU:0, as TensorFlow's C++ reads them.

Python's `tf.DeviceSpec` is a different parser, and accepts names on which the runtime aborts.
"""

import re
from typing import Any, Literal, Self

from msgspec import Struct, structs

from nodeagent.errors import NodeAgentError

WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
NUMBER = re.compile(r"[0-9]+")
SEGMENT = re.compile(r"/(job|replica|task|device|cpu|CPU|gpu|GPU):")
LOCAL_NAME = re.compile(rf"{WORD.pattern}:{NUMBER.pattern}")
# TensorFlow wraps larger numbers around, so that task 4294967299 is task 3.
MAX_NUMBER = 2**31 - 1

TASK_FIELDS = ("job", "replica", "task")


class DeviceNameError(NodeAgentError, ValueError):
    """A device name is invalid, or does not suit what was asked of it."""

    def __init__(self, message: str, *, position: int | None = None, hint: str | None = None):
        super().__init__(message, hint=hint)
        self.position = position
        """The index of the first character that could not be parsed."""


class DeviceName(Struct, frozen=True):
    """A full or partial device name. A field that is None is absent, or `*`: they mean the same."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    id: int | None = None

    def __post_init__(self) -> None:
        for word in (self.job, self.type):
            if word is not None and not WORD.fullmatch(word):
                raise DeviceNameError(f"{word!r} is not a letter, then letters, digits or '_'")
        for number in (self.replica, self.task, self.id):
            if number is not None and not (type(number) is int and 0 <= number <= MAX_NUMBER):
                raise DeviceNameError(f"{number!r} is not a whole number from 0 to {MAX_NUMBER}")

    @classmethod
    def parse(cls, text: str, *, local: bool = False) -> Self:
        """Read a full, partial, wildcard or legacy name; with `local`, also one such as `GPU:0`."""
        reader = _Reader(text)
        if not LOCAL_NAME.fullmatch(text):
            return cls(**reader.segments())
        if not local:
            raise reader.error(f"a local name is not a full one; write /device:{text:.80}")
        return cls(**reader.device())

    def __str__(self) -> str:
        """The canonical form. As in TensorFlow, an id without a type is left out."""
        if self.type is None:
            return self._task_prefix()
        return f"{self._task_prefix()}/device:{self.type}:{'*' if self.id is None else self.id}"

    @property
    def is_full(self) -> bool:
        """Whether this names exactly one device."""
        return None not in structs.astuple(self)

    @property
    def task_name(self) -> str:
        """Such as `/job:worker/replica:0/task:3`. Needs all three of those fields."""
        self._require(*TASK_FIELDS)
        return self._task_prefix()

    @property
    def ordinal(self) -> int:
        """The id, of a device of any type. Needs one."""
        if self.id is None:
            raise DeviceNameError(f"'{self}' has no id")
        return self.id

    @property
    def gpu_number(self) -> int | None:
        """The id if the type is exactly `GPU`, where a missing id counts as 0. Otherwise None."""
        return (self.id or 0) if self.type == "GPU" else None

    def split(self) -> tuple[str, str]:
        """The task, which may be partial or empty, and the local name, such as `GPU:0`."""
        self._require("type", "id")
        return self._task_prefix(), f"{self.type}:{self.id}"

    def canonicalize(self, base: "DeviceName") -> Self:
        """Fill every gap from `base`, which must be a full name."""
        base._require(*self.__struct_fields__)
        return type(self)(**base._given() | self._given())

    def merge(
        self, other: "DeviceName", *, on_clash: Literal["error", "clear", "override"] = "error"
    ) -> Self:
        """Combine two names. Different jobs, replicas or tasks are always an error.

        Different types or ids are an error, or are cleared as soft placement clears them, or are
        taken from `other`.
        """
        if on_clash not in ("error", "clear", "override"):
            raise ValueError(f"on_clash is 'error', 'clear' or 'override', not {on_clash!r}")
        ours, theirs = self._given(), other._given()
        merged = ours | theirs
        for field in (field for field in ours if ours[field] != merged[field]):
            if field in TASK_FIELDS or on_clash == "error":
                raise DeviceNameError(f"cannot merge '{self}' and '{other}': the {field}s differ")
            if on_clash == "clear":
                return type(self)(**merged | {field: None, "id": None})
        return type(self)(**merged)

    def matches(self, pattern: "DeviceName") -> bool:
        """Whether this name has the same value in every field that `pattern` gives."""
        pairs = zip(structs.astuple(pattern), structs.astuple(self), strict=True)
        return all(wanted is None or wanted == found for wanted, found in pairs)

    def same_address_space(self, other: "DeviceName") -> bool:
        """Whether both give a job, a replica and a task, and the same ones."""
        task = (self.job, self.replica, self.task)
        return None not in task and task == (other.job, other.replica, other.task)

    def _given(self) -> dict[str, Any]:
        return {field: value for field, value in structs.asdict(self).items() if value is not None}

    def _task_prefix(self) -> str:
        values = zip(TASK_FIELDS, (self.job, self.replica, self.task), strict=True)
        return "".join(f"/{field}:{value}" for field, value in values if value is not None)

    def _require(self, *fields: str) -> None:
        if missing := [field for field in fields if getattr(self, field) is None]:
            raise DeviceNameError(f"'{self}' has no {' or '.join(missing)}")


class _Reader:
    """Walks through a name, and knows where it is when something is wrong."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def segments(self) -> dict[str, Any]:
        """Segments come in any order and may repeat. The last one wins."""
        fields: dict[str, Any] = {}
        while self.position < len(self.text) and self.text != "/":
            match self._take(SEGMENT, "/job:, /replica:, /task:, /device:, /cpu: or /gpu:")[1]:
                case "job":
                    fields["job"] = self._word("job name")
                case "replica" | "task" as field:
                    fields[field] = self._number()
                case "device":
                    fields |= self.device()
                case legacy:
                    fields |= {"type": legacy.upper(), "id": self._number()}
        return fields

    def device(self) -> dict[str, Any]:
        device_type = self._word("device type")
        return {"type": device_type, "id": self._number() if self._skip(":") else None}

    def error(self, problem: str) -> DeviceNameError:
        return DeviceNameError(
            f"invalid device name {self.text!r:.200} at character {self.position + 1}: {problem}",
            position=self.position,
        )

    def _word(self, meaning: str) -> str | None:
        if self._skip("*"):
            return None
        word = self._take(WORD, f"a {meaning} that starts with a letter, or *")[0]
        if (following := self.text[self.position : self.position + 1]) not in "/:":
            raise self.error(f"a {meaning} holds only letters, digits and '_', not {following!a}")
        return word

    def _number(self) -> int | None:
        if self._skip("*"):
            return None
        found = self._take(NUMBER, "a number or *")
        digits = found[0].lstrip("0") or "0"
        if len(digits) > len(str(MAX_NUMBER)) or int(digits) > MAX_NUMBER:
            self.position = found.start()
            raise self.error(f"the number is above {MAX_NUMBER}")
        return int(digits)

    def _skip(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.position)
        self.position += len(literal) * found
        return found

    def _take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        found = pattern.match(self.text, self.position)
        if not found:
            rest = self.text[self.position :][:20]
            raise self.error(f"expected {expected}, found {ascii(rest) if rest else 'the end'}")
        self.position = found.end()
        return found
