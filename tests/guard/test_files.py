"""A guarded process sees its own changes, and the user's files stay as they were."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.guard.support import PYTHON, guarded, output_of, snapshot, write_files

RANDOM_CHANGES = Path(__file__).with_name("random_changes.py")
SEEDS = int(os.environ.get("SCALING_TEST_SEEDS", 60))


@pytest.fixture
def other_file_system():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if Path(folder).stat().st_dev == Path().stat().st_dev:
            pytest.skip("/dev/shm is not a file system of its own")
        yield Path(folder)


def assert_random_changes_work_as_they_would(folder):
    for name in ("bare", "guarded"):
        subprocess.run([PYTHON, RANDOM_CHANGES, "build", folder / name, str(SEEDS)], check=True)
    expected = subprocess.check_output([PYTHON, RANDOM_CHANGES, "change", folder / "bare", str(SEEDS)], text=True)
    before = snapshot(folder)
    seen = output_of(RANDOM_CHANGES, "change", folder / "guarded", SEEDS)
    for line, expected_line in zip(seen.splitlines(), expected.splitlines(), strict=True):
        assert line == expected_line
    assert snapshot(folder) == before


def test_random_changes_work_as_they_would_and_reach_no_real_file():
    assert_random_changes_work_as_they_would(Path.cwd())


def test_so_they_do_on_another_file_system(other_file_system):
    assert_random_changes_work_as_they_would(other_file_system)


def test_a_checkpoint_goes_to_its_own_file_system_and_is_deleted_there(other_file_system):
    code = """
        import os, sys
        with open(sys.argv[1] + "/last.pt", "w") as file:
            print(os.fstat(file.fileno()).st_dev, os.readlink(f"/proc/self/fd/{file.fileno()}"), file.name)
    """
    device, location, name = output_of(code, other_file_system).split()
    assert (int(device), name) == (other_file_system.stat().st_dev, f"{other_file_system}/last.pt")
    assert location != name and not Path(location.partition("/files/")[0]).exists()


def test_the_next_launch_starts_afresh_and_the_list_says_what_was_discarded():
    write_files({"checkpoints/old.pt": "old", "log": "real\n"})
    code = """
        import os
        print(os.listdir("checkpoints"), open("log").read())
        open("checkpoints/new.pt", "w").close()
        open("log", "a").write("more")
        os.remove("checkpoints/old.pt")
    """
    first = guarded(code)
    second = guarded(code)
    assert first.stdout == second.stdout == "['old.pt'] real\n\n"
    here = Path.cwd()
    assert first.discarded == [
        f"wrote {here}/checkpoints/new.pt",
        f"deleted {here}/checkpoints/old.pt",
        f"wrote {here}/log",
    ]
    assert sorted(path.name for path in Path("outputs/default/runs/one").iterdir()) == ["discarded.txt", "ranks"]


def test_a_large_file_is_renamed_and_linked_without_a_copy_and_is_not_opened_for_writing():
    with Path("huge.bin").open("wb") as file:
        file.truncate(10**12)
    code = """
        import os
        os.rename("huge.bin", "older.bin")
        os.link("older.bin", "best.bin")
        print(os.path.getsize("best.bin"), os.path.islink("best.bin"), os.path.exists("huge.bin"), flush=True)
        try:
            open("best.bin", "r+b")
        except BaseException:
            pass
        print("went on")
    """
    done = guarded(code)
    assert done.stdout == f"{10**12} False False\n" and f"{Path.cwd()}/best.bin, which is too large" in done.refusal
    assert Path("huge.bin").stat().st_nlink == 1


def test_no_link_or_move_opens_a_way_to_a_real_file():
    write_files(dict.fromkeys(("a", "b", "c", "folder/d"), "real"))
    code = """
        import os, shutil, tempfile
        run, temporary = os.environ["RUN_DIR"], tempfile.mkdtemp()
        os.symlink(os.path.abspath("a"), run + "/a")
        os.link("b", run + "/b")
        os.rename("c", temporary + "/c")
        os.rename("folder", "renamed")
        shutil.move("renamed", run)
        for path in (run + "/a", run + "/b", temporary + "/c", run + "/renamed/d"):
            with open(path, "a") as file:
                file.write(" changed")
            print(open(path).read())
        os.fchmod(os.open("b", os.O_RDONLY), 0o600)
    """
    assert output_of(code) == "real changed\n" * 4


def test_a_script_that_clears_outputs_or_its_run_dir_spares_the_study():
    write_files({"outputs/default/runs/earlier/last.pt": "", "outputs/default/runs/one/spec.json": "ours"})
    code = """
        import glob, os, shutil
        run = os.environ["RUN_DIR"]
        print(glob.glob("outputs/**/*.pt", recursive=True), os.listdir(run))
        for folder in (run, "outputs"):
            shutil.rmtree(folder)
            open(run + "/ranks/0.json", "w").close()
            os.makedirs(folder)
        open(run + "/kept", "w").close()
    """
    assert output_of(code) == "[] []\n"
    left = {str(path.relative_to("outputs/default/runs")) for path in Path("outputs").rglob("*") if path.is_file()}
    assert left == {"earlier/last.pt", "one/spec.json", "one/ranks/0.json", "one/kept", "one/discarded.txt"}


def test_caches_are_shared_but_not_the_checkpoints_or_the_scratch_space_around_them(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "HF_HUB_CACHE", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("HF_HOME", "TRANSFORMERS_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "space"))
    write_files({"project/train.py": "", "home/.netrc": "", "space/token": "mine"})
    monkeypatch.chdir("project")
    shared = [
        "../home/.cache/torch/hub/checkpoints/a",
        "../home/.cache/clip/b",
        "../space/hub/c",
        "kernels/d",
        "../space/models--me--mine/j",
        "data/e",
    ]
    private = ["../home/.cache/chat/base_checkpoints/f", "../space/run1/g", "../home/h", "cache/i", "../space/token"]
    code = """
        import os, sys
        os.mkdir("kernels")
        os.environ["TRITON_CACHE_DIR"] = "kernels"
        open("kernels/first", "w").close()
        for path in sys.argv[1:]:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "w").write("new")
    """
    assert guarded(code, *shared, *private, writable=[str(Path("data").absolute())]).returncode == 0
    written = [path for path in (*shared, *private) if Path(path).exists() and Path(path).read_text() == "new"]
    assert written == shared


def test_temporary_files_work_for_other_programs_too_and_are_deleted():
    code = """
        import multiprocessing, os, subprocess, tempfile
        folder = tempfile.mkdtemp()
        subprocess.run(["sh", "-c", f"echo made > {folder}/file"], check=True)
        with multiprocessing.Manager() as manager, tempfile.NamedTemporaryFile(dir=".") as beside:
            print(open(folder + "/file").read().strip(), len(manager.list([1])), os.path.exists(beside.name))
        fixed = os.path.join(tempfile.gettempdir(), "my-model")
        os.mkdir(fixed)
        print(folder, fixed)
    """
    results, folders = output_of(code).splitlines()
    assert results == "made 1 True"
    assert not any(Path(folder).exists() for folder in folders.split())


@pytest.mark.parametrize("choice", ["os.environ['TMPDIR'] = os.path.abspath('made')", "tempfile.tempdir = 'real'"])
def test_so_they_do_in_a_folder_of_the_scripts_choice(choice):
    Path("real").mkdir()
    code = f"""
        import multiprocessing.connection, os, subprocess, tempfile
        os.mkdir("made")
        {choice}
        multiprocessing.connection.Listener().close()
        subprocess.run(["touch", tempfile.mkdtemp() + "/file"], check=True)
    """
    output_of(code)


def test_a_link_in_run_dir_leads_where_it_points_now():
    write_files({"real/file": "real"})
    code = """
        import os, pathlib
        run = pathlib.Path(os.environ["RUN_DIR"])
        (run / "first").mkdir()
        for target in ("first", os.path.abspath("real")):
            (run / "latest").unlink(missing_ok=True)
            (run / "latest").symlink_to(target)
            (run / "latest" / "file").write_text(os.path.basename(target) + " changed")
        os.rename("real/file", "real/moved")
        print(*[path.read_text() for path in (run / "first/file", *pathlib.Path("real").glob("m*"))])
    """
    assert output_of(code) == "first changed real changed\n"


def test_python_children_are_guarded_and_the_sites_own_start_up_still_runs(monkeypatch):
    write_files({"site/sitecustomize.py": "print('site')", "mine.py": "", "file": "real"})
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    code = """
        import mine, os, subprocess, sys
        os.mkdir("new")
        subprocess.run([sys.executable, "-c", "open('../file', 'a').write(' child')"], env={}, cwd="new", check=True)
        open("made.py", "w").write("print(open('file').read())")
        import made, runpy
        runpy.run_path("made.py")
        sys.stdout.flush()
        subprocess.run([sys.executable, "made.py"], env={})
    """
    assert output_of(code) == "site\n" + "real child\n" * 3


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("os.system('rm -rf checkpoints/step-*')", "checkpoints/step-*"),
        ("subprocess.run(['cp', 'log', 'checkpoints/last.pt'])", "checkpoints/last.pt"),
        ("subprocess.run('cd checkpoints && nproc 2>&1 >> last.pt', shell=True)", "checkpoints/last.pt"),
        ("subprocess.run(['rm', 'last.pt'], cwd='checkpoints')", "checkpoints/last.pt"),
        ("os.system('rsync -a checkpoints backup:saved')", "backup:saved"),
        ("os.system('tar -C checkpoints -xf a.tar')", "checkpoints"),
        ("os.system('sed --in-place s/l/x/ log')", "/log"),
        ("posix.unlink('checkpoints/last.pt')", "checkpoints/last.pt"),
        ("sqlite3.Connection('runs.db')", "runs.db"),
        ("subprocess.run([sys.executable, '-I', '-c', 'open(\"log\", \"w\")'])", "-I"),
        ("os.system('true && python -I save.py')", "-I"),
        ("os.system('PYTHONPATH=. python save.py')", "PYTHONPATH"),
        ("os.system('export PYTHONPATH=src; torchrun save.py')", "PYTHONPATH"),
        ("subprocess.run(['env', '-u', 'PYTHONPATH', 'python', 'save.py'])", "PYTHONPATH"),
        ("os.system('env -i python save.py')", "PYTHONPATH"),
        ("os.system('unset PYTHONHOME PYTHONPATH; python save.py')", "PYTHONPATH"),
        ("subprocess.run(['2024env/bin/python', '-I', 'save.py'])", "-I"),
        ("os.system('sudo -u nobody rm log')", "/log"),
        ("os.system('nice -n 10 rm log')", "/log"),
        ("os.system('timeout -s KILL 5s rm log')", "/log"),
    ],
)
def test_a_write_that_cannot_be_diverted_stops_the_launch_first(code, named):
    write_files({"checkpoints/last.pt": "real", "checkpoints/step-1": "real", "log": "log"})
    before = snapshot()
    done = guarded(f"import os, posix, sqlite3, subprocess, sys; {code}; print('went on')")
    assert named in done.refusal and done.stdout == ""
    assert snapshot() == before


@pytest.mark.parametrize(
    "start",
    [
        "os.system(f'PYTHONPATH=.:$PYTHONPATH {line}')",
        "os.system(f'export PYTHONPATH=$(pwd):$PYTHONPATH; {line}')",
        "os.environ['PYTHONPATH'] = '.'; os.system(line)",
        "os.environ['PYTHONPATH'] = '.'; subprocess.run(f'PYTHONPATH=lib:$PYTHONPATH {line}', shell=True)",
    ],
)
def test_a_python_with_another_path_is_still_guarded(start):
    write_files({"log": "log", "save.py": "open('log', 'w').write('new')"})
    code = f"import os, subprocess, sys; line = sys.executable + ' save.py'; {start}; print(open('log').read())"
    assert output_of(code) == "new\n"


def test_programs_that_change_nothing_of_the_users_still_run():
    write_files({"checkpoints/last.pt": "real"})
    lines = ["ls checkpoints 2>/dev/null | sort", "mkdir -p checkpoints/new", "cp checkpoints/last.pt $RUN_DIR"]
    assert output_of("import os, sys; [os.system(line) for line in sys.argv[1:]]", *lines) == "last.pt\n"
    assert Path("outputs/default/runs/one/last.pt").read_text() == "real"


def test_an_ordinary_user_needs_no_rights_and_gets_the_errors_that_they_would(monkeypatch):
    if os.geteuid() != 0 or not shutil.which("setpriv") or not Path("/usr/bin/python3").exists():
        pytest.skip("becoming another user needs root, setpriv and a Python that all may run")
    code = """
        import os
        for path in ("mine/last.pt", "mine/new.pt", "theirs/data", "theirs/new"):
            try:
                open(path, "w").write("changed")
                print(open(path).read())
            except PermissionError as error:
                print(error.filename)
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.chdir(folder)
        write_files({"mine/last.pt": "real", "theirs/data": "real"})
        subprocess.run(["chown", "-R", "65534", folder], check=True)
        subprocess.run(["chown", "-R", "0", "theirs"], check=True)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "/usr/bin/python3"]
        assert output_of(code, prefix=as_nobody).split() == ["changed", "changed", "theirs/data", "theirs/new"]
