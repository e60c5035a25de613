"""An interactive program under `exec`, and the signals that `exec` passes on."""

import signal

from support.process import PATIENCE, eventually
from support.terminal import on_terminal

# A signal may come while it still writes the line before, and `print` fails if it is re-entered.
# `signal.pause` would miss one that comes just before it.
REPORTER = """
import os, signal, sys, time
def say(*words): os.write(1, (" ".join(map(str, words)) + "\\n").encode())
signal.signal(signal.SIGWINCH, lambda *_: say("size", *os.get_terminal_size()))
signal.signal(signal.SIGINT, lambda *_: (say("interrupted"), sys.exit(5)))
say("\\x1b[31mred\\x1b[0m", os.environ["TERM"], *os.get_terminal_size(), open("/dev/tty").isatty())
say("hello", input("name? "))
while True: time.sleep(0.05)
"""

# It types wherever it can.
TYPIST = """
import fcntl, os, termios
for descriptor in (0, 1, 2, os.open("/dev/tty", os.O_RDWR), os.open("/dev/console", os.O_RDWR)):
    for key in b"touch typed\\n":
        try: fcntl.ioctl(descriptor, termios.TIOCSTI, bytes([key]))
        except OSError: pass
print("tried", os.fstat(0).st_rdev)
"""


def test_colours_keys_resizing_and_ctrl_c_work(either_project):
    project = either_project
    command = project.command("exec", "--", "python3", "-c", REPORTER)
    with on_terminal(command, env=project.env | {"TERM": "xterm"}, **project.options) as terminal:
        assert "/login#" in terminal.read_until("red xterm 80 24 True")
        assert b"\x1b[31mred" in terminal.output
        terminal.type_line("Ada")
        terminal.read_until("hello Ada")
        terminal.resize(132, 50)
        terminal.read_until("size 132 50")
        terminal.type("\x03")
        terminal.read_until("interrupted")
        assert terminal.finish() == 5


def test_it_cannot_type_into_the_persons_shell_which_gets_its_terminal_back(either_project):
    project = either_project
    script = 'stty -g; "$@"; stty -g; python3 -c "import os; print(os.fstat(0).st_rdev)"'
    script += '; echo "line?"; read line; echo "read <$line>"'
    command = ["sh", "-c", script, "sh", *project.command("exec", "--", "python3", "-c", TYPIST)]
    with on_terminal(command, env=project.env, **project.options) as terminal:
        lines = terminal.read_until("line?").splitlines()
        terminal.type_line("mine")
        terminal.read_until("read <mine>")
    [inner] = [line.rpartition(" ")[2] for line in lines if "tried" in line]
    assert inner != lines[-1]
    assert lines[0] == lines[-2]


def test_ctrl_z_leaves_nothing_stuck(project):
    script = "trap 'echo resumed' CONT; kill -TSTP 0; kill -STOP $$; echo on; read line; exit 4"
    command = project.command("exec", "--", "sh", "-c", script)
    with on_terminal(command, env=project.env, **project.options) as terminal:
        terminal.read_until("resumed\nresumed\non")
        terminal.type("\x1a")
        terminal.type_line("")
        assert terminal.finish() == 4


def test_input_that_the_command_leaves_unread_neither_holds_it_up_nor_reaches_the_shell(project):
    project.outside("mkfifo go")
    script = '"$@"; echo "line?"; read line; echo "read <$line>"'
    inner = project.command("exec", "--", "sh", "-c", "stty -echo; echo up; read go < go")
    with on_terminal(["sh", "-c", script, "sh", *inner], env=project.env, **project.options) as it:
        it.read_until("up\n")
        # Both terminals are full once typing would have to wait.
        eventually(lambda: not it.try_typing("unread\n" * 500))
        project.outside("echo > go")
        it.read_until("line?")
        it.type_line("mine")
        it.read_until("read <mine>")


def test_signals_reach_the_command(project):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        with project.shell() as shell:
            shell.ask(f"trap 'exit 9' {number.name[3:]}")
            shell.process.stdin.write("echo waiting; sleep 60 & wait\n")
            shell.process.stdin.flush()
            shell.process.stdout.readline()
            shell.process.send_signal(number)
            assert shell.process.wait(PATIENCE) == 9
