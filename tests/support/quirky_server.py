"""An MCP server with the faults and features that Claude Code copes with.

usage: python quirky_server.py QUIRK
"""

import json
import os
import sys
import time

ERROR = {"error": {"code": -32603, "message": "no database"}}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("roots", "sleep", "value")]
LISTS = {
    "tools/list": {"result": {"tools": TOOLS}},
    "prompts/list": {"result": {"prompts": [{"name": "greet"}]}},
    "resources/list": {"result": {"resources": [{"name": "note", "uri": "file:///note"}]}},
    "resources/templates/list": {"result": {"resourceTemplates": []}},
}
# What each quirk answers instead. None is no answer.
QUIRKS = {
    "resources-err": {"resources/list": ERROR},
    "resources-silent": {"resources/list": None},
    "templates-err": {"resources/templates/list": ERROR},
    "prompts-err": {"prompts/list": ERROR},
    "prompts-null": {"prompts/list": {"result": {"prompts": None}}},
    **{
        f"{kind}-cursor": {
            f"{kind}/list": {"result": LISTS[f"{kind}/list"]["result"] | {"nextCursor": "same"}}
        }
        for kind in ("tools", "prompts", "resources")
    },
}


def declaration(quirk="none", **environment):
    return {"command": sys.executable, "args": ["-S", __file__, quirk], "env": environment}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main(quirk):
    lists, seen = LISTS | QUIRKS.get(quirk, {}), {"value": os.environ.get("VALUE")}
    for message in map(json.loads, sys.stdin):
        method, params, id = message.get("method"), message.get("params"), message.get("id")
        if method == "initialize":
            seen["capabilities"] = params["capabilities"]
            result = {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
                "serverInfo": {"name": "quirky", "version": "1"},
                "instructions": os.environ.get("INSTRUCTIONS", ""),
            }
            send(id=id, result=result)
        elif method == "notifications/initialized" and "roots" in seen["capabilities"]:
            send(id="roots", method="roots/list")
        elif method is None:
            seen["roots"] = [root["uri"] for root in message["result"]["roots"]]
            if "LOG" in os.environ:
                with open(os.environ["LOG"], "a") as log:
                    print(json.dumps(seen), file=log)
        elif method == "tools/call":
            for step in range(int((params.get("arguments") or {}).get("seconds", 0) * 10)):
                time.sleep(0.1)
                if quirk == "progress":
                    report = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                    send(method="notifications/progress", params=report)
            text = json.dumps(seen.get(params["name"], "done"))
            send(id=id, result={"content": [{"type": "text", "text": text}]})
        elif method not in lists and id is not None:
            send(id=id, error={"code": -32601, "message": "no such method"})
        elif answer := lists.get(method):
            send(id=id, **answer)


if __name__ == "__main__":
    main(sys.argv[1])
