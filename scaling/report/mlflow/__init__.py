"""A study, as MLflow holds it.

`descriptions` describes a study's runs as the plain data of `runs`. `contents` adds what all runs have in common, and
`writer` makes MLflow match. `store`, `experiments` and `location` are about reaching MLflow.
"""
