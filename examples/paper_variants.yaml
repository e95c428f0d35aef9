# The five variants of BehaviorWorldGen's section 4.3, on two scenes of the sample town:
#   hardmile demo edits=examples/paper_variants.yaml out=runs/variants
edits:
  # A vehicle ahead and to the left changes into the ego's lane.
  - name: cut_in_ego_follows
    scene: town-0-0006
    ego: driver-24
    time_s: 6
    constraints:
      - {agent: left, action: LaneChangeRight, start_s: -1, end_s: 3}
      - {agent: ego, action: KeepStraight, start_s: -1, end_s: 8}

  - name: cut_in_ego_changes_lane
    scene: town-0-0006
    ego: driver-24
    time_s: 6
    constraints:
      - {agent: left, action: LaneChangeRight, start_s: -1, end_s: 3}
      - {agent: ego, action: LaneChangeLeft, start_s: 1.5, end_s: 5.5}

  - name: cut_in_stops_ego_goes_round
    scene: town-0-0006
    ego: driver-24
    time_s: 6
    constraints:
      - {agent: left, action: LaneChangeRight, start_s: -1.5, end_s: 2}
      - {agent: left, action: Stationary, speed: hard_brake, acceleration_mps2: 5, start_s: 2}
      - {agent: ego, action: LaneChangeLeft, start_s: 1.5, end_s: 5.5}

  # The ego turns left across an oncoming vehicle. Both slow down, and one gives way.
  - name: left_turn_ego_first
    scene: town-0-0002
    ego: driver-6
    time_s: 1.5
    constraints:
      - {agent: ego, action: TurnLeft}
      - {agent: driver-2, action: KeepStraight}
      - {agent: driver-2, speed: yield_to, other: ego, end_s: 5}
      - {agent: ego, speed: go_before, other: driver-2}
      - {agent: lead, lifecycle: EXIT}  # these might hold up the turn
      - {agent: driver-12, lifecycle: EXIT}
      - {agent: pedestrian-2, lifecycle: EXIT}
      - {agent: pedestrian-3, lifecycle: EXIT}

  - name: left_turn_oncoming_first
    scene: town-0-0002
    ego: driver-6
    time_s: 1.5
    constraints:
      - {agent: ego, action: TurnLeft}
      - {agent: driver-2, action: KeepStraight}
      - {agent: driver-2, speed: hard_brake, acceleration_mps2: 2, start_s: 2, end_s: 2.7}
      - {agent: driver-2, speed: go_before, other: ego, start_s: -1}
      - {agent: ego, speed: yield_to, other: driver-2}
      - {agent: driver-20, lifecycle: EXIT}
      - {agent: lead, lifecycle: EXIT}  # these might hold up the turn
      - {agent: driver-12, lifecycle: EXIT}
      - {agent: pedestrian-2, lifecycle: EXIT}
      - {agent: pedestrian-3, lifecycle: EXIT}
