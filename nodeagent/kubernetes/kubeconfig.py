"""Finds the API server and our user, in a kubeconfig or as a pod's service account."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
from msgspec.structs import replace

from nodeagent.errors import NodeAgentError, SettingsError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_FILE_BYTES = 16 * 2**20
HINT = "Set publish.kubeconfig or $KUBECONFIG to one that works, such as the kubelet's."


class Variable(msgspec.Struct, frozen=True):
    name: str
    value: str


class Plugin(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[Variable, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: str | None = None


class Cluster(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    server: str
    certificate_authority: str | None = None
    certificate_authority_data: bytes | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None

    def relative_to(self, folder: Path) -> Self:
        return replace(self, certificate_authority=_under(folder, self.certificate_authority))


class User(msgspec.Struct, frozen=True, rename="kebab"):
    token: str | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: bytes | None = None
    client_key: str | None = None
    client_key_data: bytes | None = None
    username: str | None = None
    password: str | None = None
    plugin: Plugin | None = msgspec.field(default=None, name="exec")
    auth_provider: dict[str, Any] | None = None
    as_user: str | None = msgspec.field(default=None, name="as")
    as_uid: str | None = None
    as_groups: tuple[str, ...] | None = None
    as_user_extra: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        # Dropping these would act with more rights than the file grants.
        if self.as_user or self.as_uid or self.as_groups or self.as_user_extra:
            raise ValueError("it impersonates another with `as`, which nodeagent does not do")

    def relative_to(self, folder: Path) -> Self:
        plugin = self.plugin
        if plugin and "/" in plugin.command:
            plugin = replace(plugin, command=str(folder / plugin.command))
        return replace(
            self,
            token_file=_under(folder, self.token_file),
            client_certificate=_under(folder, self.client_certificate),
            client_key=_under(folder, self.client_key),
            plugin=plugin,
        )


class KubeContext(NamedTuple):
    source: str
    """Where it was found, for messages."""
    cluster: Cluster
    user: User

    def unusable(self, problem: object) -> SettingsError:
        return _unusable(self.source, problem)


class _Choice(msgspec.Struct):
    cluster: str
    user: str = ""

    def relative_to(self, folder: Path) -> Self:
        return self


class _File(msgspec.Struct, rename="kebab"):
    """Entries are checked only when chosen, since another cluster's are not our concern."""

    current_context: str | None = None
    contexts: list[dict[str, Any]] | None = None
    clusters: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


Named = TypeVar("Named", _Choice, Cluster, User)


def find_context(kubeconfig: str | None) -> KubeContext:
    """From that file, else a pod's service account, else $KUBECONFIG, else ~/.kube/config."""
    if kubeconfig:
        return _from_files([Path(kubeconfig)])
    if os.getenv("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists():
        return _from_service_account()
    if listed := [Path(each) for each in os.getenv("KUBECONFIG", "").split(os.pathsep) if each]:
        return _from_files(list(filter(os.path.exists, listed)) or listed)
    if os.path.exists(default := os.path.expanduser("~/.kube/config")):  # noqa: PTH110, PTH111
        return _from_files([Path(default)])
    raise SettingsError(
        f"there is no kubeconfig: publish.kubeconfig and $KUBECONFIG are unset, {default} does "
        "not exist, and this is not a pod with a service account's token",
        hint=HINT,
    )


def read(path: str | Path) -> bytes:
    """A kubeconfig, or a file that one names. Raises ValueError."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return content


def _from_service_account() -> KubeContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.getenv("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return KubeContext(
        "the pod's service account",
        Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
    )


def _from_files(paths: Iterable[Path]) -> KubeContext:
    """As for kubectl, the first file that sets something wins."""
    source = f"the kubeconfig {os.pathsep.join(map(str, paths))}"
    try:
        files = {path: _parse(path) for path in paths}
        current = next(filter(None, (file.current_context for file in files.values())), None)
        if not current:
            raise ValueError("it has no current-context")
        choice = _entry(files, "context", current, _Choice)
        user = _entry(files, "user", choice.user, User) if choice.user else User()
        return KubeContext(source, _entry(files, "cluster", choice.cluster, Cluster), user)
    except (ValueError, msgspec.ValidationError) as error:
        raise _unusable(source, error) from error


def _parse(path: Path) -> _File:
    try:
        import yaml
    except ImportError:
        raise NodeAgentError(
            "reading a kubeconfig needs PyYAML, which is not installed",
            hint="Install nodeagent[kubernetes].",
        ) from None
    try:
        return msgspec.convert(yaml.safe_load(read(path)) or {}, _File)
    # YAML's own message quotes the line, which may be a secret.
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            "it is not YAML" + (f", at line {mark.line + 1}" if mark else "")
        ) from None


def _entry(files: Mapping[Path, _File], kind: str, name: str, shape: type[Named]) -> Named:
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s") or ():
            if entry.get("name") == name:
                try:
                    found = msgspec.convert(entry.get(kind) or {}, shape)
                except msgspec.ValidationError as error:
                    raise ValueError(f"{kind} {name}: {error}") from error
                return found.relative_to(path.absolute().parent)
    raise ValueError(f"it has no {kind} named {name}")


def _under(folder: Path, path: str | None) -> str | None:
    return path and str(folder / path)


def _unusable(source: str, problem: object) -> SettingsError:
    return SettingsError(f"cannot use {source}: {problem}", hint=HINT)
