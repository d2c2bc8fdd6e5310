"""Writes the tables of docs/settings.md from the code."""

from pathlib import Path

from pydantic import SecretStr

from wood_monitor.settings.groups import Group

PAGE = Path(__file__).parents[2] / "docs/settings.md"


def current_text():
    opening = PAGE.read_text().partition("\n## ")[0]
    return "\n".join([opening, *map(_section, Group.__subclasses__())])


def _section(group):
    lines = [f"## {group.model_config['title']}", "", *([group.__doc__, ""] if group.__doc__ else [])]
    lines += ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in group.model_fields.items():
        lines.append(f"| `{name}` | {_shown(name, field.default)} | {' '.join(field.description.split())} |")
    return "\n".join(lines).replace("|  |", "| |") + "\n"


def _shown(name, default):
    if name.endswith("_bytes"):
        return f"{default // 2**20} MiB"
    default = default.get_secret_value() if isinstance(default, SecretStr) else default
    return "" if default in (None, (), {}) else f"`{default}`"


if __name__ == "__main__":
    PAGE.write_text(current_text())
