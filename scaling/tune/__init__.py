"""`python -m scaling.tune`: try the remedies that the diagnosis suggests, and prove the gain.

A search starts from the user's setting, the *original*. A *change* gives one key another value, and a *trial* is one
launch of the original with some changes.

1. The original is measured, and its diagnosis suggests *candidates*: changes that are worth a trial.
2. Each candidate is tried on top of the best setting so far. It is kept if it is faster, and if its *verdict* finds
   that it altered the training no more than the user allowed. The next candidates come from the new setting.
3. Changes that the others have made needless are taken out again. What is left is the *winner*.
4. In the *proof*, the original and the winner alternate on fresh launches. Only those give the gain.

The files, from the command inwards:

    cli.py, api.py      read the request, and run the search here or submit it as one job
    try_flag.py         reads the values of --try
    search.py           the four steps above. It launches nothing, so it is tested on made-up scores
    trials.py           gives search.py real launches, within the budget, and takes up those of an earlier command
    candidates.py       the candidates that a launch suggests. A new remedy goes here
    larger_batches.py   the factors by which those candidates raise the batch
    verdicts.py         checks a trial's first batches and losses
    early_stop.py       ends a trial that is clearly slower
    changes.py          applies changes to a stored config. No other file here edits one
    run_facts.py        the figures of a finished launch that several of these files need
    outcome.py          what the search came to, which is also the JSON
    notes.py, text.py   the outcome's sentences and tables
"""
