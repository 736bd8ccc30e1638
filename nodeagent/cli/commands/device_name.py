"""`nodeagent device-name`."""

from typing import Annotated

from typer import Argument, Exit, Option

from nodeagent.cli.options import ConfigOption, JsonOption
from nodeagent.cli.views.device_names import show_device_names
from nodeagent.errors import UsageError
from nodeagent.tf.device_name import DeviceName, DeviceNameError


def device_name(
    names: Annotated[list[str], Argument(metavar="NAME...", help="Such as /job:worker/gpu:0.")],
    local: Annotated[bool, Option("--local", help="Also accept names such as GPU:0.")] = False,
    base: Annotated[
        str | None,
        Option(
            "--base", metavar="NAME", help="Fill each gap from this full name. Implies --local."
        ),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Parse device names as TensorFlow does. Exits with 1 if any is invalid."""
    full = None if base is None else _parse_base(base)
    results = [(name, _parse(name, local, full)) for name in names]
    show_device_names(results, as_json=as_json)
    if any(isinstance(result, DeviceNameError) for _, result in results):
        raise Exit(1)


def _parse_base(text: str) -> DeviceName:
    try:
        return DeviceName().canonicalize(DeviceName.parse(text))
    except DeviceNameError as error:
        raise UsageError(f"--base needs a full name: {error}") from error


def _parse(text: str, local: bool, base: DeviceName | None) -> DeviceName | DeviceNameError:
    try:
        name = DeviceName.parse(text, local=local or base is not None)
    except DeviceNameError as error:
        if not local and isinstance(_parse(text, True, None), DeviceName):
            error.hint = "That is a local name, which --local accepts."
        return error
    return name if base is None else name.canonicalize(base)
