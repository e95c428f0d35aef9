import torch

from hardmile.engine.learning import Muon


def test_it_takes_the_steps_of_torchs_own_within_bfloat16s_error():
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator) for shape in ((24, 48), (48, 24), (48, 24))]
    theirs, before = [each.clone() for each in ours], [each.clone() for each in ours]
    optimisers = Muon(ours, 0.1), torch.optim.Muon(theirs, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.01
            optimiser.step()
    for one, other, start in zip(ours, theirs, before, strict=True):
        assert (one - other).norm() < 0.05 * (other - start).norm()
