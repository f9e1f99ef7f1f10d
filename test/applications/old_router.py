"""Answers one handshake with protocol version 0. In Python because Node has no SOCK_SEQPACKET."""
import socket
import sys

with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
    listener.bind(sys.argv[1])
    listener.listen()
    print("ready", flush=True)
    client, _ = listener.accept()
    command_and_tag = client.recv(4096)[:4]
    client.send(command_and_tag + bytes(8))
