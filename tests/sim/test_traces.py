import pytest

from rackfit.cluster import InputError
from rackfit.sim.fault_traces import read_faults
from rackfit.sim.job_traces import read_jobs


def read(path):
    warnings = []
    arrivals = read_jobs(path, 4, warnings.append)
    return [(a.job.id, a.at_s, a.run_s, a.job.gpus) for a in arrivals], " ".join(warnings)


CLEAN = "id,submit_s,duration_s,gpus\n7,0,90.5,1\n8,86400,3600,6\n"
DATED = "id,submit,duration,gpus\n7,{},90.5,1\n8,{},3600,6\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        'Jobs of May\n\nGPUs, "Duration (s)", Submit S, ID,\n6.0, 1:00:00, 86400, 8,\n,,,,\n1, 01:30.5, 0, 7,\n',
        DATED.format("2026-05-12T10:00:00", "2026-05-13 12:00:00+02:00"),
        DATED.format("12/05/2026 10:00", "13/05/2026 10:00"),
        DATED.format("5/12/2026 10:00 AM", "5/13/2026 10:00 AM"),
        DATED.format("01.02.2026 10:00", "2 Feb 2026 10:00"),
        DATED.format("1780000000", "1780086400"),
    ],
)
def test_one_trace_however_it_is_saved(write, text):
    assert read(write(text)) == ([("7", 0, 90.5, 1), ("8", 86400, 3600, 8)], "")


SACCT = """\
JobID|Submit|Start|Elapsed|AllocTRES
11|2026-05-12T10:00:00|2026-05-12T10:05:00|1-02:00:00|cpu=8,gres/gpu:gb200=8,gres/gpu=8,node=2
11.batch|2026-05-12T10:05:00|2026-05-12T10:05:00|1-02:00:00|cpu=8,gres/gpu=4
12|2026-05-12T10:01:00|Unknown|00:00:00|
13|2026-05-12T10:02:00|2026-05-12T10:02:00|00:10:00|cpu=8,node=1
14_1|2026-05-12T10:03:00|2026-05-12T10:03:00|00:10:00|gres/gpu:a100=2
"""


def test_sacct_rows_that_are_no_jobs_are_named(write):
    table = [line.split("|") for line in SACCT.splitlines()]
    table.insert(1, ["-" * 44] * 5)
    for text in (
        SACCT,
        SACCT.replace("\n", "|\n"),
        "\n".join(" ".join(cell.rjust(44) for cell in row) for row in table),
    ):
        jobs, warnings = read(write(text))
        assert jobs == [("11", 0, 93600, 8), ("14_1", 180, 600, 2)]
        assert all(cause in warnings for cause in ("are steps of a job: line", "never started: line", "no GPU: line"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "9,5,soon,1", 'line 4: duration_s must be a number, 0 or more, not "soon"'),
        (CLEAN + "9,5,,1", "line 4: duration_s .* not empty"),
        (CLEAN + "9,5,1,1.5", "line 4: gpus must be a whole number"),
        (CLEAN + "9,5,1", "line 4: the row has 3 values, but the header has 4"),
        (CLEAN + "7,5,1,1", 'line 4: the id "7" is on line 2 too'),
        (CLEAN.replace(",", ";") + "9;1,234;1;1", "line 4: submit_s .*nothing between thousands"),
        (DATED.format("01/02/2026", "03/02/2026"), "line 2: .*the day or the month may come first"),
        (DATED.format("2026-01-01", "today"), "line 3: submit_s must be a date"),
        ("id,submit_s,gpus\n1,0,1", "no column duration_s"),
        (DATED.format("46095.4166", "46096"), "line 2: .*a spreadsheet's days"),
        (DATED.format("46095.4166", "46095.75"), "line 2: .*a spreadsheet's days"),
        ("Run,Cards\na,8", 'no header line.* it begins "Run,Cards". Give your own titles with --columns'),
        ("hello", "no header line"),
    ],
)
def test_a_row_that_cannot_be_used_is_named_by_line_and_cause(write, text, message):
    with pytest.raises(InputError, match=f"file: .*{message}"):
        read(write(text))


def test_the_public_job_traces_read_as_they_are(public_data):
    microsoft, _ = read(public_data / "jobs" / "microsoft-itp.csv")
    assert (len(microsoft), sum(run_s * gpus for *_, run_s, gpus in microsoft) // 3600) == (15_802, 705_682)
    alibaba, warnings = read(public_data / "jobs" / "alibaba-pods.csv")
    assert "897 of 8,152 rows are left out, as they never started" in warnings
    assert min(run_s for *_, run_s, _ in alibaba) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[\n{"node_id": "a", "event_time": 1, "event_type": "fault_end"}]',
            "line 2: event 0 ends a fault .* never started",
        ),
        ('[{"node_id": "a", "event_time": "x", "event_type": "fault_start"}]', "event_time must be days"),
        ("node,start_s,end_s\na,1,4\nTotal,1,4", "line 3: .*row of totals"),
        ("node,start_s,end_s\nn[1-,1,4", "line 2: hostlist .*not closed"),
        ("node,start_s,end_s\na,5 s,9", 'line 2: start_s must be seconds, or a date and time, not "5 s"'),
        ("node,start_s,end_s\na,5,4", "line 2: end_s must be at or after start_s"),
    ],
)
def test_bad_fault_traces_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_faults(write(text))
