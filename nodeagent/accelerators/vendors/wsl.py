"""The adapter through which WSL 2 reaches the GPUs of its Windows host."""

from nodeagent.accelerators import bus
from nodeagent.accelerators.vendor import Context, Found
from nodeagent.model.condition import Condition, Health

ADAPTER = "1414:008e"
UNSUPPORTED = Condition(
    "unsupported",
    "GPUs under WSL 2 are not supported: the bus shows only Microsoft's virtual adapter",
    Health.UNAVAILABLE,
    remedy=f'To advertise it unchecked, set accelerators.types = {{ "{ADAPTER}" = "GPU" }}.',
)


def find(context: Context) -> list[Found]:
    adapters = (
        bus.accelerator(context.source, function, "GPU", "microsoft", "WSL 2 virtual GPU")
        for function in context.functions
        if function.pci_id == ADAPTER
    )
    return [Found(adapter.with_conditions([UNSUPPORTED])) for adapter in adapters]
