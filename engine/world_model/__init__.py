"""CompoSIA's world model on Wan. docs/world-model.md describes it.

Nothing is imported here, as `script`, `controls` and `clips` must load without torch and diffusers.
"""
