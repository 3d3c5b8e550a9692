"""A small MCP server that misbehaves on request. It needs no SDK, so it starts at once.

usage: python mcp_server.py [noisy] [deaf] [stubborn] [slow] [strict] [LABEL...]

With `LOG` in its environment, it appends a line to that file for each start and each tool call.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time

PICTURE = b"\x89PNG not really"
FORM = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}},
}
TOOLS = ["echo", "about", "die", "hang", "big", "picture", "grow", "ask", "fail", "spawn"]


def declaration(*words, **environment):
    """How a plugin or `.mcp.json` declares it."""
    line = {"command": sys.executable, "args": ["-S", __file__, *words]}
    return line | ({"env": {k: str(v) for k, v in environment.items()}} if environment else {})


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class Peer:
    """The protocol, whatever carries it. `send` takes each outgoing message."""

    def __init__(self, send=None, log=lambda line: None):
        self.send = send
        self.log = log
        self.tools = list(TOOLS)
        self._asking = None

    def receive(self, message):
        if "method" not in message:
            return self._reply(self._asking, result=text(json.dumps(message.get("result"))))
        if "id" not in message:
            return None
        handler = getattr(self, message["method"].replace("/", "_"), None)
        if handler is None:
            return self._reply(message["id"], error={"code": -32601, "message": "no such method"})
        result = handler(message.get("params") or {}, message["id"])
        return None if result is None else self._reply(message["id"], result=result)

    def _reply(self, id, **body):
        self.send({"jsonrpc": "2.0", "id": id, **body})

    def initialize(self, params, id):
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {"listChanged": True}, "prompts": {}, "resources": {}},
            "serverInfo": {"name": "test", "version": "1"},
        }

    def tools_list(self, params, id):
        start = int(params.get("cursor") or 0)
        tools = [
            {"name": name, "description": "x" * 3000, "inputSchema": {"type": "object"}}
            for name in self.tools[start : start + 4]
        ]
        more = {"nextCursor": str(start + 4)} if start + 4 < len(self.tools) else {}
        return {"tools": tools, **more}

    def tools_call(self, params, id):
        name, arguments = params["name"], params.get("arguments") or {}
        self.log(name)
        if name == "die":
            os._exit(3)
        if name == "hang":
            return None
        if name == "ask":
            self._asking = id
            question = {"message": "Who?", "requestedSchema": FORM}
            self.send(
                {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": question}
            )
            return None
        if name == "grow":
            self.tools.append("grown")
            self.send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        if name == "about":
            return text(
                json.dumps({"pid": os.getpid(), "args": sys.argv[1:], "env": dict(os.environ)})
            )
        if name == "spawn":
            child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
            return text(str(child.pid))
        if name == "big":
            return text("y" * 200_000)
        if name == "picture":
            data = base64.b64encode(PICTURE).decode()
            return {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}
        return text(arguments.get("text", name)) | {"isError": name == "fail"}

    def prompts_list(self, params, id):
        who = {"name": "who", "required": True}
        return {"prompts": [{"name": "greet", "description": "Greets", "arguments": [who]}]}

    def prompts_get(self, params, id):
        content = {"type": "text", "text": f"Greet {params['arguments']['who']}"}
        return {"messages": [{"role": "user", "content": content}]}

    def resources_list(self, params, id):
        return {"resources": [{"name": "note", "uri": "file:///note"}]}

    def resources_read(self, params, id):
        return {"contents": [{"uri": params["uri"], "text": f"{params['uri']} of {sys.argv[-1]}"}]}


def main(words):
    def log(line):
        if "LOG" in os.environ:
            with open(os.environ["LOG"], "a") as file:
                print(line, file=file)

    def send(message):
        if "noisy" in words:
            sys.stderr.write("chatter\n" * 20_000)
            sys.stdout.buffer.write(b"Listening...\n\xff\xfe\n{}\n\n")
            sys.stdout.flush()
        print(json.dumps(message), flush=True)

    log("start")
    if "stubborn" in words:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep("slow" in words)
    peer = Peer(send, log)
    for number, message in enumerate(map(json.loads, sys.stdin)):
        if "strict" in words and number == 0 and message["method"] != "initialize":
            sys.exit("expected initialize")
        peer.receive(message)
    time.sleep(60 * ("stubborn" in words or "deaf" in words))


if __name__ == "__main__":
    main(sys.argv[1:])
