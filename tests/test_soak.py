"""The short form of `python -m benchmarks.soak`."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT, needs_program

pytestmark = [needs_program("bwrap"), pytest.mark.slow]


def soak(*flags, status):
    done = subprocess.run([sys.executable, "-m", "benchmarks.soak", *flags], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def faults_by_count(printed):
    rows = re.findall(r"(?m)^([a-z ]+?) +[1-9][\d,]* +([\d,]+) +([\d,]+)", printed)
    return {name: (lost != "0", extra != "0") for name, lost, extra in rows}


def test_every_record_is_accounted_for_through_kills_damage_a_full_disk_clock_steps_and_an_outage():
    printed = soak("--seed=1", "--kills=14", status=0)
    assert "2 clock steps, 2 collect kills, 2 damaged files" in printed
    assert re.search(r"(?m)^records .* [1-9][\d,]*$", printed)  # the damage cost some records, and they were reported
    assert "1 full disks, 1 outages, 4 script kills, 4 supervisor kills, 4 worker kills" in printed
    assert list(faults_by_count(printed).values()) == [(False, False)] * 10


def test_the_soak_sees_what_is_lost_and_what_is_doubled():
    faults = faults_by_count(soak("--seed=1", "--kills=0", "--sabotage", status=1))
    assert faults["raw"] == (True, True)
    assert [any(sides) for sides in faults.values()] == [True] * 10
    assert faults["output"][0]
    assert faults["tables"][0]
