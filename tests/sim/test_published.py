"""Public traces, in made-up rows of their publishers' formats, and `columns` for other tables."""

import gzip
import json
import math

import pytest

from rackfit.cluster import InputError, generate
from rackfit.sim import Scenario, simulate
from rackfit.sim.columns import parse_columns
from rackfit.sim.fault_traces import FAULT_COLUMNS, read_faults
from rackfit.sim.job_traces import JOB_COLUMNS, read_jobs


def read(path, columns=None):
    """Each job's id, arrival, run time, GPUs and tenant; and why rows were left out."""
    notes = []
    arrivals = read_jobs(path, 4, notes.append, parse_columns(columns, JOB_COLUMNS))
    jobs = [(a.job.id, a.at_s, a.run_s, a.job.gpus, a.job.tenant) for a in arrivals]
    return jobs, [note.rpartition("as they ")[2] for note in notes]


ACME = """\
job_id,user,node_num,gpu_num,cpu_num,mem_per_pod_GB,shared_mem_per_pod,type,state,submit_time,start_time,end_time,\
fail_time,stop_time,duration,queue,gpu_time
dlca,ua,2,16,240,1000,100.0,Pretrain,COMPLETED,2023-06-01 10:00:00+00:00,2023-06-01 10:05:00+00:00,\
2023-06-01 11:05:00+00:00,,,3900,300.0,62400.0
dlcb,ub,1,0,4,64,,Other,FAILED,2023-06-01 10:01:00+00:00,2023-06-01 10:01:00+00:00,\
2023-06-01 10:02:00+00:00,,,60,0.0,0.0
dlcc,ub,1,1,4,64,,Eval,RUNNING,2023-06-01 10:02:00+00:00,2023-06-01 10:02:00+00:00,,,,,0.0,
"""
HELIOS = """\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
11,uA,vcX,8,32,1,COMPLETED,2020-05-01 09:00:00,2020-05-01 09:00:30,2020-05-02 09:00:30,86400,30
12,uB,vcY,2,8,1,CANCELLED,2020-05-01 09:10:00,2020-05-01 09:10:00,2020-05-01 09:11:00,60,0
12,uB,vcY,2,8,1,FAILED,2020-05-01 09:20:00,2020-05-01 09:20:00,2020-05-01 09:21:00,60,0
13,uB,vcY,2,8,1,FAILED,2020-05-01 09:20:00,2020-05-01 09:20:00,2020-05-01 09:19:00,-60,0
14,uB,vcY,2,8,1,FAILED,,2020-05-01 09:20:00,2020-05-01 09:21:00,60,
"""
ALIBABA = """\
instance_sn,role,app_name,cpu_request,gpu_request,gpu_limit,memory_request,creation_time,scheduled_time,deletion_time
instance_0,HN,app_0,8,1,1,40.0,,,
instance_1,HN,app_0,8,1,1,40.0,,,500.0
instance_2,HN,app_1,8,1,1,40.0,100.0,130.0,
instance_3,CN,app_1,64,0,0,320.0,200.0,200.0,9000.0
instance_4,HN,app_1,8,1,1,40.0,300.0,,400.0
"""
SWF = """\
; Version: 2.2
; Preemption: Double
;
  1    0   5  600   16 -1 -1 16 900 -1 1  7 2 -1 1 -1 -1 -1
  2   30   0   90   -1 -1 -1  2 900 -1 0 -1 2 -1 1 -1 -1 -1
  2   30   0   40    2 -1 -1  2 900 -1 2 -1 2 -1 1 -1 -1 -1
  2   -1  10   50    2 -1 -1  2 900 -1 4 -1 2 -1 1 -1 -1 -1
  3   45  -1   -1   -1 -1 -1  8 900 -1 5  7 2 -1 1 -1 -1 -1
  4   60   0 10.5    1 -1 -1  1 900 -1 2  8 3 -1 1 -1 -1 -1
  4   -1  10   20    1 -1 -1  1 900 -1 3  8 3 -1 1 -1 -1 -1
"""


def attempt(start, end, *gpus):
    detail = [{"ip": f"m{i}", "gpus": [f"gpu{n}" for n in range(count)]} for i, count in enumerate(gpus)]
    return {"start_time": start and f"2017-10-02 {start}", "end_time": end and f"2017-10-02 {end}", "detail": detail}


def philly(*jobs):
    common = {"status": "Pass", "vc": "0a1b", "submitted_time": "2017-10-02 08:00:00", "user": "u"}
    entries = (common | {"jobid": f"application_{i}", "attempts": attempts} for i, attempts in enumerate(jobs))
    return "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]"


PHILLY = philly(
    [attempt("08:01:00", "08:02:00", 8, 8), attempt("08:03:00", "09:01:00", 4, 4, 8)],
    [],
    [attempt("08:01:00", None, 1)],
    [attempt("08:01:00", "08:05:00", 1) | {"start_time": "None"}],
)


@pytest.mark.parametrize(
    ("text", "jobs", "left_out"),
    [
        (ACME, [("dlca", 0, 3600, 16, "ua")], ["ask for no GPU: line 3", "have not ended: line 4"]),
        (
            HELIOS,
            [("11", 0, 86400, 8, "vcX"), ("12", 600, 60, 2, "vcY")],
            ["repeat an id: line 4", "end before they start: line 5", "have no time of submission: line 6"],
        ),
        (
            ALIBABA,
            [
                ("instance_0", 0, 9000, 1, "app_0"),
                ("instance_1", 0, 500, 1, "app_0"),
                ("instance_2", 100, 8870, 1, "app_1"),
            ],
            ["ask for no GPU: line 5", "never started: line 6"],
        ),
        (SWF, [("1", 0, 600, 16, "7"), ("2", 30, 90, 2, None), ("4", 60, 30.5, 1, "8")], ["never started: line 8"]),
        (PHILLY, [("application_0", 0, 3600, 16, "0a1b")], ["never started: line 3,5", "have not ended: line 4"]),
    ],
    ids=["acme", "helios", "alibaba", "swf", "philly"],
)
def test_a_public_trace_reads_as_it_is_published(write, text, jobs, left_out):
    assert read(write(text)) == (jobs, left_out)


def test_columns_name_another_tables_titles_and_units(write):
    table = write("Export\nTicket;Queued (h);Minutes;Karten;gpus;Équipe\na;0,5;90;2;99;vision\n")
    columns = "id=ticket, submit_s=Queued (h)*3600, duration_s=Minutes*60, gpus=Karten, tenant=Équipe"
    assert read(table, columns) == ([("a", 1800, 5400, 2, "vision")], [f"{table}: these columns are not used: gpus"])
    assert read(write(SWF), "gpus=processors*0.125,tenant=group")[0][:2] == [
        ("1", 0, 600, 2, "2"),
        ("2", 30, 90, 1, "2"),
    ]
    assert read(write("submit_s,duration_s,cards\n0,60,0.5"), "gpus=cards*1")[0] == [("line2", 0, 60, 1, None)]
    assert read(write(HELIOS), "tenant=")[0][0] == ("11", 0, 86400, 8, None)


def test_a_size_or_a_run_time_that_is_named_wins_over_the_other_way_of_giving_it(write):
    table = write("submit_s,hosts,gpus,duration,began,ended\n0,16,4,5,10,70\n")
    (one,) = read_jobs(table, 4, print, parse_columns("nodes=hosts,start=began,end=ended", JOB_COLUMNS))
    assert (one.job.nodes, one.job.gpus, one.run_s) == (16, None, 60)
    assert read(table)[0] == [("line2", 0, 5, 4, None)]


def test_one_list_of_columns_serves_the_jobs_and_the_faults(write):
    traces = {"jobs": write("at,secs,cards\n0,7200,72", "jobs"), "faults": write("box,from,to\nr1n00,0,1", "faults")}
    columns = "submit_s=at,duration_s=secs,gpus=cards,node=box,start_s=from,end_s=to*3600"
    hours = simulate(generate(2), Scenario(**traces, columns=columns)).gpu_hours
    assert (hours["useful"], hours["down"]) == (144, 4)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("node,start_s,duration_s\nn,60,1:30:00\nm,70,", None),
        ("node,start_s,end,hours\nn,60,99,1.5\nm,70,99,", "down_s=hours*3600"),
    ],
)
def test_a_fault_may_have_a_length_in_place_of_an_end(write, text, columns):
    trace = read_faults(write(text), None, parse_columns(columns, FAULT_COLUMNS))
    assert trace.outages == [(60, 5460, "n"), (70, math.inf, "m")]


def test_columns_for_a_kind_of_trace_that_is_not_given_are_named(write):
    notes, jobs, faults = [], write("submit_s,duration_s,gpus\n0,60,1", "jobs"), write("node,start,end\nr0n00,0,1")
    simulate(generate(1), Scenario(jobs=jobs, columns="end_s=done"), warn=notes.append)
    simulate(generate(1), Scenario(faults=faults, columns="end=done", days=0.01), warn=notes.append)
    assert "with no fault trace, end_s is not read" in notes[0] and "with no job trace, end is not read" in notes[1]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (SWF + "5 70 0 10 1 -1 -1 1 900 -1 1\n", None, "line 11: .* 18 values in a row, not 11"),
        (SWF.replace("600", "soon"), None, "no header line|line 4: duration_s must be a number"),
        (PHILLY.replace('"detail"', '"details"'), None, 'line 2: the job has no "detail"'),
        (philly([], "none"), None, "line 3: the job is malformed"),
        (PHILLY.replace("09:01:00", "late"), None, "line 2: end must be a date"),
        (gzip.compress(SWF.encode(), mtime=0), None, "or unpack it"),
        (HELIOS, "gpus=gpu_nun", 'no column "gpu_nun" for gpus. Did you mean "gpu_num"'),
        (HELIOS, "gpu=gpu_num", 'reads no "gpu". Did you mean "gpus"'),
        (HELIOS, "gpus", "must be NAME=TITLE"),
        (HELIOS, "gpus=cards, all", "If a title has a comma, leave that out"),
        (HELIOS, "gpu_num=gpus", "name comes first.*: gpus=gpu_num"),
        (HELIOS, "gpus=a,gpus=b", "gpus is given twice"),
        (HELIOS, "gpus=gpu_num*0", "a number over 0"),
        (HELIOS, "tenant=vc*2", "tenant can't be multiplied"),
        (HELIOS, "submit_s=submit_time*60", "line 2: submit_s must be a number.* .in the column .submit_time"),
        ("User,Submit,minutes\nu,0,5", None, "no column duration_s, or start and end; it has User, Submit, minutes"),
    ],
)
def test_what_cannot_be_read_is_named(write, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(write(text), columns)
