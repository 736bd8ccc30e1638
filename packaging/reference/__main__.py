"""Rewrites the generated files of the checkout."""

from pathlib import Path

from reference import example_settings, page

CHECKOUT = Path(__file__).resolve().parents[2]

(CHECKOUT / "docs/reference.md").write_text(page.render())
(CHECKOUT / "systemd/nodeagent.toml").write_text(example_settings.render())
