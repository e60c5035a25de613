"""What the conformance runner expects a server to have, as a script for mcp_server.py."""

from .mcp_rig import form, schema, text, tool

IMAGE = {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "YXVkaW8=", "mimeType": "audio/wav"}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Embedded"},
}
NAME = form("Who are you?", name="string")
SURE = form("Are you sure?", confirm="boolean")
BOTH = form("Who are you, and are you sure?", name="string", confirm="boolean")
OK = {"confirm": form("Go on?", ok="boolean")}
EVERY_KEYWORD = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", **schema(city="string")}},
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        **schema(contactMethod="string", phone="string", email="string")["properties"],
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
# These are held, since only a held call is a task.
TASK_TOOLS = ["slow_compute", "failing_job", "protocol_error_job", "confirm_delete", "multi_input"]


def gives(*content, **more):
    return [["result", {"content": content, **more}]]


def asks(*rounds):
    return [["ask", rounds]]


def tells(content):
    return [["result", {"messages": [{"role": "user", "content": content}]}]]


TOOLS = {
    "confirm_delete": asks({"sure": SURE}),
    "failing_job": gives(text("It failed"), isError=True),
    "greet": [["greet", "name"]],
    "json_schema_2020_12_tool": [],
    "multi_input": asks({"first": BOTH, "second": BOTH}),
    "protocol_error_job": [["error", {"code": -32602, "message": "It broke"}]],
    "slow_compute": [["sleep", "seconds"]],
    "test_audio_content": gives(AUDIO),
    "test_custom_headers": [],
    "test_embedded_resource": gives(RESOURCE),
    "test_error_handling": gives(text("It failed"), isError=True),
    "test_image_content": gives(IMAGE),
    "test_input_required_result_elicitation": asks({"user_name": NAME}),
    "test_input_required_result_multi_round": asks(
        {"step1": NAME}, {"step2": form("Which colour?", color="string")}
    ),
    "test_input_required_result_request_state": [*asks(OK), ["say", "state-ok"]],
    "test_input_required_result_tampered_state": asks(OK),
    "test_logging_tool": [["notify", ["notifications/message", {"level": "info", "data": "x"}]]],
    "test_multiple_content_types": gives(text("Three kinds"), IMAGE, RESOURCE),
    "test_reconnection": [],
    "test_simple_text": gives(text("Simple")),
    "test_streaming_elicitation": asks({"user_name": NAME}),
    "test_tool_with_progress": [["progress", 0], ["progress", 50], ["progress", 100]],
    "test_trigger_tool_change": [["add_tool", None]],
}
SCHEMAS = {
    "confirm_delete": schema(filename="string"),
    "greet": schema(name="string"),
    "json_schema_2020_12_tool": EVERY_KEYWORD,
    "slow_compute": schema(seconds="number", label="string"),
    "test_custom_headers": {
        "type": "object",
        "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    },
}
PROMPTS = {
    "test_input_required_result_prompt": asks({"user_context": form("About?", context="string")}),
    "test_prompt_with_arguments": [],
    "test_prompt_with_embedded_resource": tells(RESOURCE),
    "test_prompt_with_image": tells(IMAGE),
    "test_simple_prompt": [],
}
BINARY = {"uri": "test://static-binary", "mimeType": "image/png", "blob": IMAGE["data"]}
MISSING = "test://nonexistent-resource-for-conformance-testing"

SCRIPT = {
    "tools": [tool(name, SCHEMAS.get(name)) for name in TOOLS],
    "prompts": [{"name": name, "description": f"The prompt {name}"} for name in PROMPTS],
    "resources": [
        {"uri": f"test://{name}", "name": name, "description": f"The resource {name}"}
        for name in ("static-text", "static-binary")
    ],
    "resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}],
    "on": {
        **{f"tools/call {name}": steps for name, steps in TOOLS.items()},
        **{f"prompts/get {name}": steps for name, steps in PROMPTS.items()},
        f"resources/read {BINARY['uri']}": [["result", {"contents": [BINARY]}]],
        f"resources/read {MISSING}": [
            ["error", {"code": -32602, "message": "No such resource", "data": {"uri": MISSING}}]
        ],
    },
}
