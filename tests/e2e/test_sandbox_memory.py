"""`memory` holds for a whole sandbox. Each program here stops by itself at 1 GiB."""

import os

import pytest

from support.sandbox import body, fill, note

MIB = 1 << 20
LIMIT = 128 * MIB

PRELUDE = """
import ctypes, mmap, os, threading, time
MIB = 1 << 20
PIECE = b'x' * (8 * MIB)
kept = []
def repeat(step):
    for _ in range(128):
        step()
        time.sleep(0.005)
    print('filled', flush=True)
def mapped(descriptor=-1):
    kept.append(mmap.mmap(descriptor, len(PIECE)))
    kept[-1].write(PIECE)
def memfd():
    os.write(os.memfd_create('piece'), PIECE)
def private():
    kept.append(bytearray(PIECE))
"""

FILLERS = {
    "private memory": "repeat(private)",
    "shared mappings": "repeat(mapped)",
    "shared mappings that are not resident": """
repeat(lambda: (mapped(), kept[-1].madvise(mmap.MADV_DONTNEED)))
""",
    "shared mappings that are cut down": """
def cut_down():
    mapped()
    time.sleep(0.15)
    start = ctypes.addressof(ctypes.c_char.from_buffer(kept[-1]))
    ctypes.CDLL(None).munmap(ctypes.c_void_p(start + 4096), ctypes.c_size_t(len(PIECE) - 4096))
repeat(cut_down)
""",
    "mappings of /dev/zero": "repeat(lambda: mapped(os.open('/dev/zero', os.O_RDWR)))",
    "memfds": "repeat(memfd)",
    "memfds of a process that is not dumpable": "ctypes.CDLL(None).prctl(4, 0); repeat(memfd)",
    "many processes": """
def child():
    if os.fork() == 0:
        private()
        time.sleep(30)
        os._exit(0)
repeat(child)
""",
    "a thread that outlives the first": """
threading.Thread(target=repeat, args=[private]).start()
ctypes.CDLL(None).pthread_exit(0)
""",
    "files and memory together": """
for folder in ('/dev/shm', '/tmp', '/workspace'):
    open(f'{folder}/big', 'wb').write(PIECE * 3)
for _ in range(9): private()
time.sleep(2)
print('filled')
""",
}


@pytest.fixture
def box(either_box):
    either_box.settings["memory"] = "128MiB"
    return either_box


@pytest.mark.parametrize("filler", FILLERS)
def test_a_command_that_goes_over_is_ended_and_told_so(box, filler):
    shell = box.shell()
    call = shell.python(PRELUDE + FILLERS[filler])
    done = body(call)
    assert (done["success"], done.get("stopped_by"), done["stdout"]) == (False, "memory", ""), done
    assert f"limit of {LIMIT} bytes" in note(call)
    assert shell.out("echo on") == "on\n"


@pytest.mark.parametrize("folder", ["/dev/shm", "/tmp"])
def test_files_stop_short_of_the_limit_and_can_be_removed(box, folder):
    shell = box.shell()
    call = shell.send("exec", command=f"head -c 1000M /dev/zero > {folder}/big")
    assert not body(call)["success"]
    assert f"limit of {96 * MIB} bytes" in note(call)
    assert shell.out(f"sleep 0.2; wc -c < {folder}/big; rm {folder}/big").strip().isdigit()
    assert body(shell.python(f"print(len(b'x' * {96 * MIB}))"))["success"]


def test_system_v_memory_cannot_be_had(box):
    call = box.shell().python("import ctypes; print(ctypes.CDLL(None).shmget(0, 4096, 0o1600))")
    assert body(call)["stdout"] == "-1\n"


def test_commands_share_the_limit_and_the_one_that_grows_is_ended(box):
    shell = box.shell()
    holding = f"{PRELUDE}\nfor _ in range(8): private()\nprint('ready', flush=True); time.sleep(60)"
    steady = shell.start("/usr/bin/python3 -", stdin=holding)
    shell.logs(steady, lambda logs: "ready" in logs["stdout"])
    assert "ready" in box.shell(shell.node, session="other").out(
        "/usr/bin/python3 -", stdin=holding.replace("sleep(60)", "sleep(0.3)")
    )

    second = shell.start("/usr/bin/python3 - # second", stdin=holding)
    logs = shell.logs(second, lambda logs: logs["status"] != "running")
    assert (logs["status"], logs["stopped_by"], logs["exit_code"]) == ("stopped", "memory", None)
    assert shell.use("process_logs", id=steady)["status"] == "running"


ORDINARY = {
    "workers that share their parent's pages": """
import multiprocessing
from multiprocessing import shared_memory
for _ in range(5): private()
block = shared_memory.SharedMemory(create=True, size=len(PIECE))
block.buf[:] = PIECE
mapped()
with multiprocessing.Pool(6) as pool: pool.map(time.sleep, [0.3] * 6)
block.close(); block.unlink()
""",
    "children of a large process": """
import subprocess
for _ in range(10): private()
for _ in range(200): subprocess.run(['/bin/true'])
""",
    "address space that is only reserved": """
kept.append(mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, prot=0))
kept.append(mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE))
sparse = os.memfd_create('heap')
os.ftruncate(sparse, 512 * MIB)
mmap.mmap(sparse, 0).write(PIECE)
time.sleep(0.3)
""",
    "memory that is given back": "repeat(lambda: (mapped(), kept.pop().close()))",
}


@pytest.mark.parametrize("program", ORDINARY)
def test_a_program_within_the_limit_is_left_alone(box, program):
    done = body(box.shell().python(PRELUDE + ORDINARY[program]))
    assert done["success"], done


@pytest.mark.parametrize(
    ("program", "arguments"),
    [("node", "-e 'setTimeout(() => console.log(\"hello\"), 300)'"), ("java", "Hello.java")],
)
def test_a_runtime_that_reserves_much_address_space_works(box, program, arguments):
    if not os.path.exists(f"/usr/bin/{program}"):
        pytest.skip(f"no /usr/bin/{program}")
    main = 'public static void main(String[] a) { System.out.println("hello"); }'
    fill(box.workspace, {"Hello.java": f"class Hello {{ {main} }}"})
    # Debian's JVM has its settings in /etc.
    settings = [f"/etc/{name}" for name in os.listdir("/etc") if name.startswith("java")]
    box.settings["system"] = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", *settings]
    assert box.shell().out(f"{program} {arguments}", timeout_ms=60_000) == "hello\n"
