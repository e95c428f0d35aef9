"""What a planner sees."""


class Observation:
    pass
