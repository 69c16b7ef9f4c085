import ast
import re

from tests.end_to_end.commands import CHECKOUT


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (own.name.split(".") for own in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), own.name] for own in node.names)


def test_a_package_imports_only_those_that_the_architecture_page_lists_above_it():
    layers = re.findall(r"^\| `(\w+)/` \|", (CHECKOUT / "docs/architecture.md").read_text(), re.MULTILINE)
    root = CHECKOUT / "orchestrator"
    assert sorted(layers) == sorted(own.parent.name for own in root.glob("*/__init__.py"))
    entry_points = {root / name for name in ("__init__.py", "__main__.py", "cli.py")}
    for file in {*root.rglob("*.py")} - entry_points:
        package = file.relative_to(root).parts[0]
        later = layers[layers.index(package) + 1 :] if package in layers else layers
        assert [own for own in imported(file) if own[0] == "orchestrator" and own[1] in later] == [], file


def test_ssel_names_neither_the_orchestrator_nor_its_services():
    roots = {own[0] for file in (CHECKOUT / "ssel").rglob("*.py") for own in imported(file)}
    assert "torch" in roots and not roots & {"orchestrator", "ray", "wandb"}
