"""Runs a Python program in a child of fork_server.py, and exits as that child does.

A copy of this file, named `python`, lies beside the server's socket. Signals are forwarded to the
child. SIGTSTP becomes SIGSTOP and SIGQUIT becomes SIGKILL, since a client cannot catch those. A
command with an argument that starts with the value of FORK_CLIENT_EXCLUDE gets a new interpreter.
"""

import _signal as signal  # type: ignore  # `signal` would double the start-up time.
import _socket as socket
import marshal
import os
import sys

FORWARDED_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGCONT, signal.SIGURG
CONVERTED_SIGNALS = {signal.SIGTSTP: signal.SIGSTOP, signal.SIGQUIT: signal.SIGKILL}


def exec_interpreter():
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


def main():
    arguments, excluded_prefix = sys.argv[1:], os.getenv("FORK_CLIENT_EXCLUDE")
    is_excluded = excluded_prefix and any(text.startswith(excluded_prefix) for text in arguments)
    if is_excluded or (arguments[0].startswith("-") and arguments[0] != "-m"):
        exec_interpreter()
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[0].removesuffix("python") + "socket")
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    connection.sendmsg([b"0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
    connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
    with open(connection.detach(), "rb") as replies:  # noqa: PTH123
        if not (child_pid := int(replies.readline())):
            exec_interpreter()

        def forward_signal(number, _frame):
            os.kill(child_pid, CONVERTED_SIGNALS.get(number, number))

        for number in (*FORWARDED_SIGNALS, *CONVERTED_SIGNALS):
            signal.signal(number, forward_signal)
        os._exit(int(replies.readline() or 128 + signal.SIGKILL))


main()
