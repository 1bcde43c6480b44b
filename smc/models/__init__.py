"""Ready-made motions, sensors and whole models. All are ordinary transitions and observations, and all compile."""

from smc.models.classics import growth, lorenz96, sir, stochastic_volatility
from smc.models.combining import Combined, Switching
from smc.models.differential import LinearSDE, NonlinearSDE
from smc.models.ellipses import PositionEllipse
from smc.models.geodesy import LocalPlane
from smc.models.maps import GridMap
from smc.models.motion import (
    ConstantAcceleration,
    ConstantVelocity,
    ContinuousTurn,
    CoordinatedTurn,
    CorrelatedRandomWalk,
    Odometry,
    OrnsteinUhlenbeck,
    RandomWalk,
)
from smc.models.robots import LandmarkRangeBearing, Unicycle
from smc.models.sensors import BeaconRange, Bearing, Clutter, Position, RangeBearing
from smc.models.series import Autoregression, LocalLevel, LocalLinearTrend, Regression, Seasonal, structural

__all__ = [
    "Autoregression",
    "BeaconRange",
    "Bearing",
    "Clutter",
    "Combined",
    "ConstantAcceleration",
    "ConstantVelocity",
    "ContinuousTurn",
    "CoordinatedTurn",
    "CorrelatedRandomWalk",
    "GridMap",
    "LandmarkRangeBearing",
    "LinearSDE",
    "LocalLevel",
    "LocalLinearTrend",
    "LocalPlane",
    "NonlinearSDE",
    "Odometry",
    "OrnsteinUhlenbeck",
    "Position",
    "PositionEllipse",
    "RandomWalk",
    "RangeBearing",
    "Regression",
    "Seasonal",
    "Switching",
    "Unicycle",
    "growth",
    "lorenz96",
    "sir",
    "stochastic_volatility",
    "structural",
]
