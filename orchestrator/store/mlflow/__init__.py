"""The one writer of MLflow, which mirrors the sweep folders."""
