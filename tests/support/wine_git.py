"""`git.exe` under Wine: it relays its arguments and streams to the server in wine.py.

It starts for each call of git, so it imports only what is built in or is one file.
"""

import _socket
import _thread
import sys


def frame(channel, data):
    """The channel is a stream's number. From the server, 0 carries the exit status."""
    return bytes([channel]) + len(data).to_bytes(4) + data


def unframe(read):
    channel, size = read(1), int.from_bytes(read(4))
    return (channel[0], read(size)) if channel else (0, b"")


def main():
    import nt

    port, token, _, *arguments = sys.argv[1:]
    server = _socket.socket()
    server.connect(("127.0.0.1", int(port)))
    server.sendall(frame(0, ascii([token, arguments, nt.getcwd(), nt.environ]).encode()))

    def feed():
        try:
            while data := nt.read(0, 65_536):
                server.sendall(frame(0, data))
        finally:
            server.sendall(frame(0, b""))

    def receive(size):
        data = b""
        while len(data) < size:
            data += server.recv(size - len(data)) or sys.exit("the relay hung up")
        return data

    _thread.start_new_thread(feed, ())
    while True:
        channel, data = unframe(receive)
        if not channel:
            nt._exit(int(data))
        stream = (sys.stdout if channel == 1 else sys.stderr).buffer
        stream.write(data)
        stream.flush()


if __name__ == "__main__":
    main()
