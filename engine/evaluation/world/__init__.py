"""Measurements of the world model, read from its pixels. docs/world-evaluation.md gives the method.

Without Ray, on any device:

    from hardmile.engine.evaluation.world.running import evaluate_world

    summary = evaluate_world("runs/world", weights="tiny", device="cuda", clips=32)

It writes summary.json, sheet.png and the clips. Further keys are those of `settings.Settings`.
Nothing is imported here, as `settings` must load without torch.
"""
