"""A guard against SAM2's commonest slip: once a target has gone, it takes a thing of the same shape for it."""

import torch

LEVELS = 4
"""For each of red, green and blue. So coarse that shade and small changes of light keep most pixels in their cell."""
KNOWN_SHARE = 0.02
"""A colour is the target's once it has made up this much of a mask."""
FAMILIAR_SHARE = 0.1
"""A mask with less of the target's colours than this is of something else."""


def colour_cells(rgb: torch.Tensor) -> torch.Tensor:
    """The cell of each pixel, for channels-first values from 0 to 1."""
    red, green, blue = (rgb * LEVELS).clamp(0, LEVELS - 1).to(torch.uint8)
    return (red * LEVELS + green) * LEVELS + blue


class Colours:
    """Those that a target has shown so far. They may change, as long as each frame has some of the earlier ones."""

    def __init__(self) -> None:
        self.known = torch.zeros(LEVELS**3, dtype=torch.bool)

    def admit(self, cells: torch.Tensor) -> bool:
        if not len(cells):
            return True
        shares = cells.cpu().bincount(minlength=LEVELS**3) / len(cells)
        if self.known.any() and shares[self.known].sum() < FAMILIAR_SHARE:
            return False
        self.known = self.known | (shares >= KNOWN_SHARE)
        return True
