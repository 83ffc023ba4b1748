"""Views of the record: the terminal, files, plots and MLflow. No torch."""
