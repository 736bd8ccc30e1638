"""Node records, membership and task indices, and the registries that hold them."""
