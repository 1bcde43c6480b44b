"""An epidemic among whole people: filtered from its daily reports, and forecast from a week before its peak."""

from figures import BLUE, GREY, ORANGE, panels, save

import smc

data, truth, today = smc.datasets.load("outbreak"), smc.datasets.load("outbreak_truth"), 21
model = smc.models.sir(beta=0.5, gamma=0.25, reporting=0.6, population=10_000, infected=10, dispersion=20, t0=0)
estimate = smc.particle_filter(model, data.loc[:today], n_particles=10_000, rng=0)
ahead = smc.forecast(model, estimate, len(data) - today, rng=0)
peak = ahead.states.mean.I
print(f"Forecast on day {today}: a peak of {peak.max():.0f} ill, on day {peak.idxmax()}")
print(f"The truth: {truth.I.max()} ill, on day {truth.I.idxmax()}")

figure, (ill, reports) = panels(1, 2, (10, 4), sharex=True)
for axes, result, name, colour, label in [
    (ill, estimate, "I", BLUE, "filtered"),
    (ill, ahead.states, "I", ORANGE, "forecast"),
    (reports, ahead.observations, "cases", ORANGE, "forecast"),
]:
    band = result.quantile(0.05)[name], result.quantile(0.95)[name]
    axes.fill_between(result.mean.index, *band, color=colour, alpha=0.2, linewidth=0)
    axes.plot(result.mean[name], color=colour, label=f"{label}, with 90% band")
ill.plot(truth.I, "--", color=GREY, label="truth")
ill.set(title="People ill", xlabel="day", ylim=(0, 2300))
reports.plot(data.cases, ".", color=GREY, label="reports")
reports.set(title="Cases reported each day", xlabel="day", ylim=(0, 520))
save(figure, "outbreak")
