"""The Plaza 2 robot as a live feed, in which each message is delayed by up to half a second.

The data are those of Djugash, Hamner and Roth (2009), which borglab/gtsam distributes. Name the folder that holds them
as plaza2_beacons.csv, plaza2_odometry.csv, plaza2_ranges.csv and plaza2_truth.csv.
"""

import random
import sys

import pandas as pd

import smc

names = "beacons", "odometry", "ranges", "truth"
beacons, odometry, ranges, truth = (pd.read_csv(f"{sys.argv[1]}/plaza2_{name}.csv", index_col=0) for name in names)
wheels = smc.models.Odometry(0.02, 0.01, distance="distance_m", turn="dheading_rad")
radio = smc.models.BeaconRange(beacons, 0.6, column="range_m", gain=1.0696)
model = smc.StateSpaceModel({"x": truth.x_m.iloc[0], "y": truth.y_m.iloc[0], "heading": 1.1205}, wheels, radio)

live, n_late, delay = smc.KalmanFilter(model, "extended", max_delay=0.5), 0, random.Random(0).random
for time, row in sorted([*odometry.iterrows(), *ranges.iterrows()], key=lambda message: message[0] + delay() / 2):
    n_late += live.update(row).time > time
print(f"{n_late:,} of {live.n_rows:,} messages came late.\n{live}\nThe truth:\n{truth.iloc[-1, :2]}")
