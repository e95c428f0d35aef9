"""The jobs, their configuration, the command line and the report."""
