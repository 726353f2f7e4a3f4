"""Adapters for other frameworks. Each module needs its own extra; see docs/guide/integrations.md."""
