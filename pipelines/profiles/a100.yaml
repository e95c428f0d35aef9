# Machines with A100 cards beside machines without. docs/scaling.md explains the keys.
name: a100
patience_s: 900
render_gpus: 1
planner: {cpus: 1, memory_gb: 3, least: 1, most: 512}
traffic: {cpus: 1, memory_gb: 3, least: 1, most: 512}
renderer: {cpus: 8, memory_gb: 32, least: 1, most: 64}
other: {cpus: 1, memory_gb: 3, least: 1, most: 512}
