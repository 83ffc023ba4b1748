"""The jobs that `scaling.watch` has recorded.

Each rank keeps rewriting one small file, and no other process takes part. Everything else is worked out on reading, so
a job that still runs, or was killed, reads like one that ended.

    log.py          A rank's file, and where it is.
    facts.py        What is known of a job beyond its launch's result.
    state.py        Whether a job runs, and where it is stuck.
    window.py       The steps that count, on every rank.
    pause_kinds.py  Its checkpoints, evaluations and stalls.
    memory.py       Memory that creeps.
    arguments.py    Which of its arguments tell it from other jobs.
    launches.py     Each job as a launch of the study.
    nothing.py      Why a command recorded no job.
    grouping.py     Which jobs are weak scaling, and which are strong.
"""
