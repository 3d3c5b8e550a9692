"""`git.exe` under Wine: it relays its arguments and streams to the server in wine.py."""

import _socket
import _thread
import json
import os
import struct
import sys

HEADER = struct.Struct("!BI")
"""A stream's number, where 0 from the server is the exit status, and the length of what follows."""


def main():
    port, token = os.environ["TEST_GIT"].split()
    server = _socket.socket()
    server.connect(("127.0.0.1", int(port)))
    call = json.dumps([token, sys.argv[1:], os.getcwd(), dict(os.environ)])
    server.sendall(f"{call}\n".encode())

    def feed():
        try:
            while data := os.read(0, 65_536):
                server.sendall(HEADER.pack(0, len(data)) + data)
        finally:
            server.sendall(HEADER.pack(0, 0))

    def receive(size):
        data = b""
        while len(data) < size:
            data += server.recv(size - len(data)) or sys.exit("the relay hung up")
        return data

    _thread.start_new_thread(feed, ())
    while True:
        channel, size = HEADER.unpack(receive(HEADER.size))
        if not channel:
            os._exit(int(receive(size)))
        stream = (sys.stdout if channel == 1 else sys.stderr).buffer
        stream.write(receive(size))
        stream.flush()


if __name__ == "__main__":
    main()
