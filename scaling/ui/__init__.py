"""`python -m scaling.ui`: open the MLflow UI on the runs."""
