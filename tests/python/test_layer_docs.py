"""docs/layers.md lists what the layer table holds. Run this file to rewrite its reference."""

import re
from pathlib import Path

import ulna

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "layers.md"
HEADING = "## Reference\n"


def operand_list(operands):
    marked = (f"`{o.name}{'...' * o.repeated}{'?' * o.optional}`" for o in operands)
    return ", ".join(marked) or "none"


def parameter_text(name, parameter):
    match parameter.default:
        case str():
            return f"`{name}` ({' | '.join(parameter.choices)})"
        case bytes() | None:
            return f"`{name}` ({'a body' if parameter.default is None else 'text'})"
        case float():
            return f"`{name}={parameter.default:g}`"
    return f"`{name}={parameter.default}`"


def facts(row):
    parameters = [parameter_text(*each) for each in row.parameters.items()]
    parameters += ["`channels_first=False`"] * row.spatial
    lines = [f"- Inputs: {operand_list(row.inputs)}. Outputs: {operand_list(row.outputs)}."]
    return "\n".join(lines + [f"- Parameters: {', '.join(parameters)}."] * bool(parameters))


def contracts():
    """The comment above each row of the table. Rows that follow each other share one."""
    found = {}
    for path in (ROOT / "src" / "graph" / "table").glob("*.def"):
        for comment, rows in re.findall(
            r"^/\* ((?:(?!\*/).)*)\*/\n(LAYER.*?)(?:\n\n|\Z)", path.read_text(), re.M | re.S
        ):
            text = re.sub(r"\n \* ?", "\n", comment).strip().replace("*", r"\*")
            found |= dict.fromkeys(re.findall(r'LAYER\(\w+, \w+, "(\w+)"', rows), text)
    return found


def reference():
    texts, rows = contracts(), sorted(ulna.layer_types().items())
    return "".join(f"\n### {name}\n\n{facts(row)}\n\n{texts[name]}\n" for name, row in rows)


def test_the_reference_matches_the_table():
    listed = dict(re.findall(r"^### (\w+)\n\n(.*?)\n\n", PAGE.read_text(), re.M | re.S))
    assert listed == {name: facts(row) for name, row in ulna.layer_types().items()}


def test_every_arm_nn_layer_is_mapped():
    section = PAGE.read_text().split("## From Arm NN\n")[1].split(HEADING)[0]
    rows = re.findall(r"^\| (.*) \| (.*) \|$", section, re.M)[1:]
    assert len({name for names, _ in rows for name in names.split(", ")}) == 78
    assert set(re.findall(r"\[(\w+)\]\(#", section)) <= set(ulna.layer_types())


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().split(HEADING)[0] + HEADING + reference())
