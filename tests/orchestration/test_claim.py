import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.state import claim
from orchestrator.state.claim import ClaimLostError, claimed, is_live
from ssel import InputError
from tests.data.reading import command
from tests.orchestration.records import made_up_run, record


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "RENEW_S", 0.2)
    monkeypatch.setattr(claim, "EXPIRY_S", 2)
    return (tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "run"


def test_one_command_at_a_time_and_an_earlier_ones_workers_are_shut_out(folder):
    with claimed(folder) as first:
        with pytest.raises(InputError, match="Another command is running"), claimed(folder):
            pass
        assert is_live(folder)
        first.check()
    assert not is_live(folder)
    with claimed(folder), pytest.raises(ClaimLostError):
        first.check()


@pytest.mark.parametrize("folder", ["bucket"], indirect=True)
@pytest.mark.parametrize(
    ("host", "waits"), [(socket.gethostname(), False), ("another machine", True)], ids=["here", "away"]
)
def test_a_killed_commands_lease_is_taken_over(folder, host, waits, capsys):
    (folder / ".leases" / "old").write_bytes(json.dumps([host, 2**22 + 1, 0]).encode())
    with claimed(folder) as taken:
        taken.check()
    assert ("Waiting" in capsys.readouterr().out) == waits


def test_status_reads_a_run_wherever_it_is_and_explains_every_failure(folder):
    run = made_up_run(folder, seeds=range(8))
    record(run, "0-0-0", [0.5] * 4, a=0.25)
    for seed in range(8):
        trial = run.trial(f"1-{seed}-0")
        trial.write(
            trial.read().model_copy(update={"error": f"Epoch {seed} diverged" if seed < 7 else "No memory"})
        )
    shown = command("status", folder)
    assert all(
        text in shown
        for text in ("25.0 (n = 1 of 8)", "Epoch 0 diverged", "2 more failed that way", "No memory")
    )


def test_a_run_folder_cannot_point_outside_itself(tmp_path):
    run = made_up_run(tmp_path)
    run.record.write_text(run.record.read_text().replace('"0-0-0"', '"../../outside"'))
    assert "is damaged" in command("status", tmp_path, expect=2)


def test_a_record_that_grows_while_it_is_read_is_read_whole(bucket):
    file, sizes = bucket / "record", set()
    file.write_bytes(b"[]")
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(
            lambda: [file.write_bytes(json.dumps([0] * size).encode()) for size in range(60)]
        )
        while not writing.done():
            sizes.add(len(json.loads(file.read_bytes())))
    assert len(sizes) > 3
