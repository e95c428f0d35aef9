# Machines with H100 cards beside machines without. docs/scaling.md explains the keys.
name: h100
patience_s: 900
render_gpus: 1
planner: {cpus: 1, memory_gb: 3, least: 1, most: 512}
traffic: {cpus: 1, memory_gb: 3, least: 1, most: 512}
renderer: {cpus: 10, memory_gb: 48, least: 1, most: 64}
other: {cpus: 1, memory_gb: 3, least: 1, most: 512}
