"""Files as people really save them, files that are no source at all, and the limits."""

import os
import signal
import subprocess
import sys
import time
from collections import deque

import libcst
import pytest
from engine_support import BUG, GPULINT, HEADER, KERNEL

from gpulint.engine import workers
from gpulint.source.files import MAX_SOURCE_BYTES
from gpulint.source.python.limits import MAX_DEPTH, MAX_TOKENS, check_limits
from gpulint.source.text import LimitError

ACCENTED = "# café\n" + BUG
SAVED_FORMS = {
    "bom": ACCENTED.encode("utf-8-sig"),
    "crlf": ACCENTED.replace("\n", "\r\n").encode(),
    "cr": ACCENTED.replace("\n", "\r").encode(),
    "declared": ("# -*- coding: latin-1-unix -*- café\n" + BUG).encode("latin-1"),
    "declared, cr": ("# coding=shift_jis 日本\n" + BUG).replace("\n", "\r").encode("shift_jis"),
    "form feed": ("\x0c\n" + BUG).encode(),
    "separators in a comment": ("# \u2028\x0b\x1c\x85\n" + BUG).encode(),
    "no final newline": ACCENTED.rstrip().encode(),
}
CHAINS = {
    "sum": lambda n: "y = " + " + ".join(["x"] * n),
    "elif": lambda n: "if x == 0:\n    y = 0\n" + "elif x == 1:\n    y = 1\n" * n,
    "calls": lambda n: "y = x" + ".f()" * (n // 2),
    "brackets": lambda n: "y = " + "[" * n + "]" * n,
    "signs": lambda n: "y = " + "-" * n + "x",
    "conditions": lambda n: "y = " + "1 if x else " * n + "0",
    "lambdas": lambda n: "y = " + "lambda a, b: " * n + "0",
    "comprehension": lambda n: "y = [a " + "for a, b in x " * n + "]",
    "strings": lambda n: "y = (\n" + "'a'\n" * n + ")",
    "f-string": lambda n: 'y = f"{' + "+".join(["x"] * n) + '}"',
    "continued": lambda n: "y = x" + " \\\n + x" * n,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_way_to_save_a_file_gives_the_same_finding(space, form):
    space.write({"mes modèles/le réseau.py": SAVED_FORMS[form]})
    assert space.found() == ["mes modèles/le réseau.py:8:20 GPU101"]


def test_tabs_mixed_with_spaces_as_python_allows_are_checked(space):
    lines = [
        "import torch",
        "def f(x):",
        "    if x is None:",
        "        if x:",
        "    \t    x = 0",
        "        else:",
    ]
    lines += ["       \t    x = 1", '    "a\tb"', "    return x.cuda() + torch.ones(3)"]
    space.write({"a.py": "\n".join(lines).encode()})
    assert space.found() == ["a.py:9:23 GPU101"]


def test_columns_count_characters(space):
    space.write(
        {"a.py": HEADER.replace("    ", "\t") + "\t\treturn '日本😀', x + torch.arange(x.shape[0])\n"}
    )
    assert space.found() == ["a.py:7:21 GPU101"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "gbk"])
def test_native_files_in_other_encodings(space, encoding):
    space.write(
        {
            "plain.cu": KERNEL,
            "other.cu": KERNEL.replace("{}", "{}  // café").replace("\n", "\r\n").encode(encoding),
        }
    )
    other, plain = space.json("--select", "GPU501")
    assert (other["location"], other["end_location"]) == (plain["location"], plain["end_location"])


def test_a_native_file_in_utf_16_is_refused_rather_than_passed_as_clean(space):
    space.write({"k.cu": KERNEL.encode("utf-16")})
    [finding] = space.json()
    assert finding["code"] == "GPU001"
    assert "UTF-16" in finding["message"]


@pytest.mark.parametrize(
    "newer",
    [
        "try:\n    pass\nexcept* OSError:\n    pass",
        "type Pair[T] = tuple[T, T]",
        "def first[T = int](p): return f'{p['a']}'",
        "def greet(name): return t'hello {name!r:>{10}}'",
        "try:\n    pass\nexcept OSError, KeyError:\n    pass",
    ],
)
def test_syntax_up_to_python_3_14_parses_where_libcst_knows_it(space, newer):
    try:
        libcst.parse_module(newer)
    except libcst.ParserSyntaxError:
        pytest.skip("the installed LibCST is older than this syntax")
    space.write({"a.py": f"{newer}\n{BUG}"})
    assert space.found() == [f"a.py:{len(newer.splitlines()) + 7}:20 GPU101"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("print 'hello'\n"), "Missing parentheses in call to 'print'"),
        (lambda path: path.write_text("x = 'a' b'b'\n"), "syntax error"),
        (lambda path: path.write_bytes(bytes(range(256))), "binary"),
        (lambda path: path.write_bytes(b"x = 1\0\n"), "binary"),
        (lambda path: path.write_bytes(BUG.encode("utf-16")), "UTF-16; save it as UTF-8"),
        (lambda path: path.write_bytes(b"\n\nx = '\xe9'\n"), "not valid utf-8"),
        (lambda path: path.write_bytes(b"# coding: klingon\n"), "unknown encoding: klingon"),
        (lambda path: path.write_bytes(b"# coding: hex\n"), "not valid hex"),
        (lambda path: path.symlink_to("nowhere"), "a link to a file that does not exist"),
        (lambda path: path.symlink_to(path.name), "symbolic links"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_a_file_that_is_no_python_names_the_cause_and_the_others_are_checked(space, make, message):
    make(space.root / "odd.py")
    space.write({"user.py": BUG + "import odd\ndef start(): odd.setup()\n"})
    refusal, finding = space.json()
    assert (refusal["code"], finding["code"]) == ("GPU001", "GPU101")
    assert message in refusal["message"]


def test_valid_python_that_libcst_refuses_is_not_called_a_syntax_error(space, monkeypatch):
    def refuse(text):
        raise libcst.ParserSyntaxError("unsupported", lines=[text], raw_line=1, raw_column=0)

    monkeypatch.setattr(libcst, "parse_module", refuse)
    space.write({"a.py": BUG})
    [finding] = space.json()
    assert finding["code"] == "GPU002"
    assert finding["message"] == "this is valid Python, but LibCST cannot parse it: unsupported"


def test_files_and_folders_without_permission_are_reported(space, monkeypatch):
    def guarded(function):
        def call(path, *arguments, **options):
            if "secret" in str(path):
                raise PermissionError(13, "Permission denied")
            return function(path, *arguments, **options)

        return call

    space.write({"secret.py": BUG, "secrets/a.py": BUG, "z.py": BUG})
    for name in "builtins.open", "os.scandir", "os.listdir":  # root may read whatever its mode says
        monkeypatch.setattr(name, guarded(getattr(sys.modules[name.split(".")[0]], name.split(".")[1])))
    file, folder, other = space.json()
    assert file["message"] == folder["message"] == "cannot read the file: Permission denied"
    assert (folder["filename"], other["code"]) == ("secrets", "GPU101")


def test_a_looping_link_to_a_folder_is_not_followed(space):
    space.write({"pkg/net.py": BUG})
    os.symlink("..", "pkg/up")
    assert space.flagged() == ["pkg/net.py"]


@pytest.mark.parametrize("shape", CHAINS)
def test_past_the_depth_limit_a_file_is_refused_and_its_importer_is_checked(space, shape):
    space.write(
        {
            "deep.py": "import torch\n" + CHAINS[shape](20_000) + "\n",
            "user.py": BUG + "from deep import y\ndef start(): y()\n",
        }
    )
    refusal, finding = space.json()
    assert (refusal["code"], finding["code"]) == ("GPU002", "GPU101")
    assert "the limit of 3,000" in refusal["message"]
    assert refusal["location"]["row"] >= 2


@pytest.mark.parametrize("shape", CHAINS)
def test_just_inside_the_depth_limit_a_file_is_checked(space, shape):
    depth = 90 if shape == "brackets" else MAX_DEPTH - 10
    space.write({"deep.py": BUG + "x = torch.ones(1)\n" + CHAINS[shape](depth) + "\n"})
    assert space.found() == space.found() == ["deep.py:7:20 GPU101"]


@pytest.mark.parametrize(
    "text",
    [
        "y = [" + "-1.5 + f(x), " * 10_000 + "]",
        "y = {" + "'a': lambda b: b,\n" * 10_000 + "}",
        "if x:\n    pass\nelif y:\n    pass\n" * 10_000,
        "y = '''" + "( + " * 10_000 + "'''  # " + "[" * 10_000,
    ],
    ids=["list", "table", "branches", "prose"],
)
def test_long_is_not_deep(text):
    check_limits(text)
    with pytest.raises(LimitError):
        check_limits(text + "\n" + CHAINS["sum"](MAX_DEPTH + 2))


def test_the_size_limits(space):
    space.write(
        {
            "dense.py": "import torch\nx = [" + "1," * MAX_TOKENS + "]\n",
            "huge.py": "#" * (MAX_SOURCE_BYTES + 1),
        }
    )
    dense, huge = space.json()
    assert (dense["code"], huge["code"]) == ("GPU002", "GPU002")
    assert "limit of 400,000" in dense["message"]
    assert "limit of 10 MB" in huge["message"]


def test_recursion_import_cycles_and_long_call_chains_end(space):
    chain = "".join(f"def f{n}(x):\n    return f{n + 1}(x) + f{n + 1}(x)\n" for n in range(25))
    space.write(
        {
            "a.py": BUG
            + "from b import *\nfrom b import B\n"
            + "class A(B):\n    def forward(self, x): return pong(self(x))\ndef ping(x): return pong(x)\n",
            "b.py": "from a import *\nfrom a import A\nclass B(A): pass\ndef pong(x): return ping(x)\n",
            "chain.py": f"import torch\n{chain}f0(torch.ones(1).cuda())\n",
        }
    )
    assert space.found() == ["a.py:7:20 GPU101"]


def test_a_closed_pipe_is_quiet(space):
    space.write({"net.py": BUG})
    with subprocess.Popen([*GPULINT, "--quiet"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.kill, signal.SIGKILL, -9)],
)
def test_a_signal_ends_the_run_quietly_and_leaves_no_worker(space, send, number, status):
    space.write({f"m{index}.py": BUG * 40 for index in range(500)})
    command = [*GPULINT, "--jobs", "2"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background job inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not os.path.exists(".gpulint_cache") and process.poll() is None:
            time.sleep(0.01)
        send(process.pid, number)
        # Workers hold the pipes too, so these end only once every worker has.
        assert process.communicate(timeout=60) == (b"", b"")
        assert process.returncode == status


@pytest.mark.skipif(sys.platform != "linux", reason="the patched limits reach only a forked worker")
def test_a_worker_that_is_full_is_replaced_and_no_task_is_lost(monkeypatch):
    monkeypatch.setattr(workers, "_FULL_MEGABYTES", 0)
    monkeypatch.setattr(workers, "_FEWEST_TASKS", 2)
    done = dict(
        workers.run_in_workers(lambda task: os.getpid(), deque(range(5)), 1, lambda task, cause: None)
    )
    assert list(done) == [0, 1, 2, 3, 4]
    assert done[0] == done[1] != done[2] == done[3] != done[4]


def test_the_tasks_that_wait_behind_a_fatal_one_go_to_the_next_worker():
    def work(task):
        return os._exit(3) if task == 4 else task

    done = dict(workers.run_in_workers(work, deque(range(9)), 1, lambda task, cause: cause))
    assert done == {**{task: task for task in range(9)}, 4: "exit status 3"}


def test_a_task_that_is_added_late_goes_to_the_worker_that_is_there():
    waiting, done = deque([0]), {}
    for task, worker in workers.run_in_workers(
        lambda task: os.getpid(), waiting, 1, lambda task, cause: None
    ):
        done[task] = worker
        waiting += [1] * (task == 0)
    assert done[0] == done[1] != os.getpid()
