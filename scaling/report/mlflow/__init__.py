"""A study, as MLflow holds it."""
