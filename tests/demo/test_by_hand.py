"""Tests how `demo --stay` chooses its port, and what it tells the user about that port."""

import socket

from scaler.api.server import Server
from scaler.demo.by_hand import README_PORT, commands_to_try, port_if_free


def text_for(address):
    """Return what the demo prints for a server at this address, on one line."""
    server = Server(address, "127.0.0.1:40002", scaler=None)
    return " ".join(commands_to_try(server).split())


def test_a_port_is_chosen_only_while_nothing_listens_on_it():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _host, port = listener.getsockname()
        while_taken = port_if_free(port)
    once_free = port_if_free(port)

    assert while_taken == 0
    assert once_free == port


def test_the_user_is_told_when_the_server_is_not_on_the_port_of_the_readme():
    on_readme_port = text_for(f"127.0.0.1:{README_PORT}")
    on_another_port = text_for("127.0.0.1:40001")

    assert "is taken" not in on_readme_port
    assert f"Port {README_PORT}, which the README uses, is taken" in on_another_port
    assert "grpcurl -plaintext 127.0.0.1:40001 list" in on_another_port
