import subprocess
import sys

from hardmile.engine.planners import ConstantVelocity
from hardmile.pipelines.planner_identity import weight_hashes

SCRIPT = """
from hardmile.pipelines.planner_identity import code_hashes
GAIN, UNUSED = {gain}, 0
SAMPLES = {samples}
def speed(): return GAIN
class Mine:
    def plan(self, batch): return speed()
print(code_hashes(Mine))
"""


def test_a_script_counts_by_what_its_planner_uses(tmp_path):
    def hashes(**values):
        (tmp_path / "train.py").write_text(SCRIPT.format(**values))
        return subprocess.check_output([sys.executable, tmp_path / "train.py"])

    assert hashes(gain=1, samples=10) == hashes(gain=1, samples=20) != hashes(gain=2, samples=10)


def test_files_count_wherever_the_arguments_name_them(tmp_path):
    file = tmp_path / "model.bin"
    args = {"one": str(file), "many": [{"path": str(file)}], "checkpoint": str(tmp_path), "prompt": "x" * 999}
    file.write_text("1")
    before = weight_hashes(ConstantVelocity, args)
    file.write_text("2")
    after = weight_hashes(ConstantVelocity, args)
    assert {name for name in before if before[name] != after[name]} == {"one", "many", "checkpoint"}
