"""Agreement with the scores that NAVSIM's own code gave on real scenes."""

import gzip
import json

import numpy as np

from hardmile.engine.scoring import PdmScorer


def test_every_score_and_reference_matches(real_data):
    files = sorted((real_data / "pdm_cases").glob("*.json.gz"))
    assert files
    for file in files:
        case = json.loads(gzip.decompress(file.read_bytes()))
        scorer = PdmScorer(**case["scene"])
        v1, v2 = scorer.score(case["plans"]), scorer.score_extended(case["plans"], case["history"])
        found = {
            "v1": vars(v1) | {"reference": scorer.reference, "tracked": v1.states[:4, :, :4]},
            "v2": vars(v2) | {"reference": scorer.extended_reference, "epdms": v2.epdms},
        }
        for version, values in found.items():
            for name, expected in case[version].items():
                where = f"{file.name} {version} {name}"
                np.testing.assert_allclose(values[name], expected, rtol=0, atol=1e-5, err_msg=where)
