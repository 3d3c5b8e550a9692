"""Whatever the real Claude Code runs from an oddly spelled skill, plugman has shown.

PLUGMAN_TEST_SPELLINGS sets how many skills are made, and PLUGMAN_TEST_SEED which.
"""

import json
import os
import random
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.claude import QUIET
from support.tools import require

SPELLINGS = int(os.environ.get("PLUGMAN_TEST_SPELLINGS", "24"))
SEED = int(os.environ.get("PLUGMAN_TEST_SEED", "0"))
# A skill's hook stays for the session, so each start gets few enough to keep it quick.
PER_START = 60

# In each list the first is the plain spelling. RUN stands for the command, FLOW and BLOCK for hooks.
FLOW = '{Stop: [{hooks: [{type: command, command: "RUN", once: true}]}]}'
BLOCK = (
    "\n  Stop:\n    - hooks:\n        - type: command\n          command: RUN\n          once: true"
)
OPENINGS = ["---\n", "\ufeff---\n", "--- \t\n", "---\n\n", "---\xa0\n", "---\f\n", "---\r \n"]
OPENINGS += ["\n---\n", "----\n", "---\ufeff\n", "---\u2028\n", "--- # x\n", "\ufeff\ufeff---\n"]
CLOSINGS = ["\n---\n", "\n----\n", "\n--- x\n", " ---\n", "\n# ---\n", "\n...\n---\n", "\n  ---"]
CLOSINGS += ["\nx: a---b\n---\n", "\nx: a --- b\n", "\r---\r", "\n...\n"]
NEIGHBOURS = ["", "description: a: b\n", "description: |\n  a\n", "# c\n", "x: [a\n", "hooks: {}\n"]
NEIGHBOURS += ["x: a\r", "x: a\x85", "x: a\u2028", 'x: "a"\n ', 'x: "a" ', "x: [a]\n\t", "x:\n\t"]
NEIGHBOURS += [
    "# c\r",
    "x: 'a\n",
    "x: |\n",
    "%YAML 1.2\n",
    "...\n",
    "x: a\0\n",
    "x: {a: b} ",
    "- a\n",
]
HOOKS = [
    *("hooks:BLOCK", "hooks: FLOW", '"hooks": FLOW', "'hooks' :BLOCK", "hooks\t:\tFLOW"),
    *('"hook\\x73":BLOCK', '"\\u0068ooks": FLOW', '? "hoo\\\n  ks"\n: FLOW', "? hooks\n: FLOW"),
    *("? |-\n  hooks\n: FLOW", "!!str hooks:BLOCK", "&k hooks:BLOCK", "[hooks]: FLOW"),
    *("k: &k hooks\n*k : FLOW", "k: &v FLOW\nhooks: *v", "k: &m {hooks: FLOW}\n<<: *m"),
    *("<<: {hooks: FLOW}", '"<<": {hooks: FLOW}', "__proto__: {hooks: FLOW}", "{hooks: FLOW}"),
    *("hooks:\n  <<: FLOW", "hooks: !!map FLOW", "hooks:\n\tFLOW", "hooks:\nFLOW", "hooks:FLOW"),
    *("hooks: 'FLOW'", "Hooks: FLOW", " hooks: FLOW", "\thooks: FLOW", "\ufeffhooks: FLOW"),
    *("hooks: FLOW\nhooks: {}", "hooks:\n  Stop: []BLOCK", "hooks: # cBLOCK", "hooks: [FLOW]"),
    "hooks:\n\tStop:\n\t\t- hooks:\n\t\t\t\t- {type: command, command: RUN, once: true}",
    "hooks: {Stop: [{hooks: [{type: command, command: x, command: RUN, once: true}]}]}",
]
SHELLS = [
    "!`RUN`",
    "```!\nRUN\n```",
    "```!RUN```",
    "````!\nRUN\n````",
    "a```! RUN ```",
    "!`\nRUN\n`",
]
SHELLS += ["!$ARGUMENTS`RUN`", "!$ARGUMENTS[3]`RUN`", "!$0`RUN`", "``$ARGUMENTS`!\nRUN\n```"]
SHELLS += ["```$ARGUMENTS!\nRUN\n```", "```!\nRUN\n`$ARGUMENTS``", "~~~!\nRUN\n~~~", "!``RUN``"]
SHELLS += ["```!\ntrue # !`RUN`\n```", "!`true` !`RUN`", "<!-- !`RUN` -->", "!<!-- -->`RUN`"]
BEFORE_SHELL = ["a ", "", "a", "a\ufeff", "a\xa0", "a\r", "a\u2028", "a\x85", "a\v", "$ARGUMENTS"]
BEFORE_SHELL += ["```\n", "` ", "\\", "a!`b ", "a\u200b", "${CLAUDE_EFFORT}", "${user_config.x}"]


def spelling(chance):
    def pick(choices, odd):
        return chance.choice(choices) if chance.random() < odd else choices[0]

    if chance.random() < 0.6:
        fields, body = pick(NEIGHBOURS, 0.35) + pick(HOOKS, 0.7), "Do it."
    else:
        fields, body = "description: d", pick(BEFORE_SHELL, 0.5) + pick(SHELLS, 0.7)
    text = pick(OPENINGS, 0.2) + fields + pick(CLOSINGS, 0.25) + body + "\n"
    text = text.replace("FLOW", FLOW).replace("BLOCK", BLOCK)
    return text.replace("\n", pick(["\n", "\r\n", "\r\r\n"], 0.15))


class Model(BaseHTTPRequestHandler):
    """Ends every turn at once."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "m", "role": "assistant", "model": "m", "content": [], "usage": usage}
        events = [
            {"type": "message_start", "message": message},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": ""},
            },
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": "ok"},
            },
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def invoke(project, skills):
    """One start of Claude Code, with a turn for each skill."""
    streams = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    with (
        model() as address,
        subprocess.Popen(
            [require("claude"), "-p", *streams, "--allowedTools", "Bash"],
            cwd=project.path,
            env=project.machine.variables(
                QUIET | {"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": address}
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as claude,
    ):
        deadline = threading.Timer(180, claude.kill)
        deadline.start()
        try:
            for skill in skills:
                turn = {"type": "user", "message": {"role": "user", "content": f"/a:{skill}"}}
                print(json.dumps(turn), file=claude.stdin, flush=True)
                assert any(json.loads(line)["type"] == "result" for line in claude.stdout)
        finally:
            deadline.cancel()
            claude.terminate()


def test_whatever_the_host_runs_was_shown(market, project):
    chance = random.Random(SEED)
    texts = {"hook": f"---\nhooks: {FLOW}\n---\nDo it.\n", "shell": "!`RUN`\n"}
    texts |= {f"s{number}": spelling(chance) for number in range(SPELLINGS)}
    commands = {name: f"touch {name}.ran" for name in texts}
    files = {f"skills/{n}/SKILL.md": text.replace("RUN", commands[n]) for n, text in texts.items()}
    market.publish("a")
    project.ok("install", "a")
    market.publish("a", files=files)
    review = project.fails("update").err
    project.ok("update", "--yes")

    names = list(texts)
    for start in range(0, len(names), PER_START):
        invoke(project, names[start : start + PER_START])

    ran = {path.stem for path in project.path.glob("*.ran")}
    shown = {name for name in texts if commands[name] in review}
    print(f"{len(texts)} skills: the host ran {len(ran)}, and plugman showed {len(shown)}")
    assert {name: texts[name] for name in ran - shown} == {}
    assert ran > {"hook", "shell"}
