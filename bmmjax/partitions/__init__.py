"""Summaries of posterior label draws: a point estimate, its uncertainty, and similarities.

`draws` is draws × items, or chains × draws × items, of integer labels. A label's name means nothing
outside its draw. The results are NumPy arrays.
"""

from bmmjax.partitions.agreement import adjusted_rand, similarity
from bmmjax.partitions.distances import CredibleBall, credible_ball, expected_loss
from bmmjax.partitions.items import item_uncertainty, membership
from bmmjax.partitions.search import point_estimate

__all__ = [
    "CredibleBall",
    "adjusted_rand",
    "credible_ball",
    "expected_loss",
    "item_uncertainty",
    "membership",
    "point_estimate",
    "similarity",
]
