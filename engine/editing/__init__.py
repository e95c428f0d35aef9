"""Mining, edits, the expert and the gates."""
