"""What editors and shells are given: the configuration's schema, and completions."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from support.recorder import Recorder

ROOT = Path(__file__).parents[2]


@pytest.fixture
def validator(gate):
    schema = json.loads(gate.run("schema").stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def faults(validator, config):
    return [f"{fault.json_path}: {fault.message}" for fault in validator.iter_errors(config)]


def test_init_links_a_schema_that_its_file_meets(gate, validator):
    gate.init("shop", Recorder.description, "http://127.0.0.1:9", "token")
    text = (gate.folder / "effectgate.yaml").read_text()
    linked = re.match(r"# yaml-language-server: \$schema=(.+)\n", text)[1]
    assert json.loads((gate.folder / linked).read_text()) == validator.schema
    assert faults(validator, yaml.safe_load(text)) == []


def test_every_configuration_in_the_manual_meets_the_schema(validator):
    keys, checked = validator.schema["properties"].keys(), 0
    of_source = validator.schema["definitions"]["SourceEntry"]["properties"].keys()
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
            config = yaml.safe_load(block)
            if isinstance(config, dict) and config.keys() <= of_source:
                config = {"sources": {"shop": config}}
            if isinstance(config, dict) and keys & config.keys():
                assert faults(validator, {"sources": None, **config}) == [], page
                checked += 1
    assert checked > 15


def test_text_without_quotes_is_no_mistake_to_either(gate, validator):
    text = "{sources: {}, agents: {7: {tenant: 42}}, policy: [{when: true, decision: ask}]}"
    (gate.folder / "effectgate.yaml").write_text(text)
    gate.run("tools")
    assert faults(validator, json.loads(json.dumps(yaml.safe_load(text)))) == []


@pytest.mark.parametrize(
    "mistake",
    [
        "sorces: {}",
        "sources: {Shop: {openapi: api.json}}",
        "sources: {shop: {openapi: api.json, auth: {bearer: literal}}}",
        "sources: {shop: {openapi: api.json, auth: {bearer: {env: A, file: b}}}}",
        "sources: {shop: {openapi: api.json, tools: {'*': {efect: read}}}}",
        "{sources: {}, agents: {support: {level: highest}}}",
        "{sources: {}, policy: [{tools: [a]}]}",
    ],
)
def test_the_schema_and_the_gate_refuse_the_same_mistake(gate, validator, mistake):
    (gate.folder / "api.json").write_bytes(Recorder.description)
    (gate.folder / "effectgate.yaml").write_text(mistake)
    assert "effectgate.yaml:1" in gate.run("tools", exits=2).stderr
    assert faults(validator, yaml.safe_load(mistake))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("app", "approve"), ("plan sub", "submit"), ("call --repe", "--repeat-of")],
)
def test_bash_completes_verbs_and_options(gate, typed, offered):
    script = f"""{gate.run("completions", "bash").stdout}
        COMP_WORDS=(effectgate {typed}) COMP_CWORD={len(typed.split())}
        _effectgate effectgate "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [offered]


def test_output_that_cannot_be_written_is_a_failure(gate):
    with open("/dev/full", "w") as full:
        done = subprocess.run(gate.command("schema"), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"the output cannot be written: No space left" in done.stderr


def test_a_variable_that_is_empty_is_not_set(gate):
    (gate.folder / "effectgate.yaml").write_text("sources: {}")
    empty = dict.fromkeys(["EFFECTGATE_CONFIG", "EFFECTGATE_LOG_FORMAT", "EFFECTGATE_LOG"], "")
    command = [gate.binary, "tools", "--json"]
    done = subprocess.run(command, cwd=gate.folder, env=empty, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
