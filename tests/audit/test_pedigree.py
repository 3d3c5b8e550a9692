"""`sbom` tells a plugin that the project has changed from the published one."""

from jsonschema import Draft7Validator
from referencing import Registry, Resource

from support.files import read_json, write
from support.tools import ROOT


def test_a_patch_and_a_filter_are_marked(market, project):
    for name in "abc":
        market.publish(name)
    project.ok("install", "a@m", "c@m")
    project.ok("install", "b@m", "--include", "skills", "--exclude", "hooks")
    write(project.ok("patch", "a").out.strip(), {"NOTES.md": "Ours\n"})
    project.ok("patch", "a", "--save")

    bill = project.ok("sbom").json

    schemas = list(map(read_json, sorted(ROOT.glob("tests/data/schemas/*.schema.json"))))
    registry = Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in schemas)
    Draft7Validator(schemas[0], registry=registry).validate(bill)
    a, b, c = bill["components"]
    facts_a, facts_b = ({p["name"]: p["value"] for p in each["properties"]} for each in (a, b))
    assert a["pedigree"]["patches"] == [{"type": "unofficial"}]
    assert facts_a["plugman:patch"].startswith("sha256:")
    assert (facts_b["plugman:include"], facts_b["plugman:exclude"]) == ("skills", "hooks")
    assert "filtered" in b["pedigree"]["notes"] and "patches" not in b["pedigree"]
    assert "pedigree" not in c
