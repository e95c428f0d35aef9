"""Ray actors that keep the stages of a job, and their models, resident."""
