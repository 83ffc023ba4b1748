"""A study, as MLflow holds it.

`descriptions` describes a study's runs as the plain data of `runs`. `contents` adds what all runs have in common, and
`writer` makes MLflow match, while `user_edits` keeps what a user added there. `store`, `experiments`, `location`,
`moves` and `links` are about reaching MLflow.
"""
