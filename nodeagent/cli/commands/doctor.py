"""`nodeagent doctor`."""

from typing import Annotated

from nodeagent.agent.doctor import examine
from nodeagent.agent.status import is_this_machine
from nodeagent.cli import options, output
from nodeagent.cli.views.doctor import doctor_document, doctor_view
from nodeagent.config import Config
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Health


def doctor(
    loaded: Annotated[Config, *options.CLUSTER], as_json: options.JsonOption = False
) -> None:
    """Check what commonly goes wrong, and say how to fix it. Changes nothing."""
    results = examine(loaded.settings, here=is_this_machine(loaded))
    problems = [str(each.subject) for each in results if each.health == Health.UNHEALTHY]
    if as_json:
        output.print_json(ok=not problems, checks=doctor_document(results))
    else:
        output.show(doctor_view(results), *(() if problems else ("", "No problems found.")))
    if problems:
        names = ", ".join(dict.fromkeys(problems))
        raise NodeAgentError(f"found {output.count(len(problems), 'problem')}: {names}")
