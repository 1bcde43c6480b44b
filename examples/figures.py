"""The colours, panels and output folder that the examples share."""

from pathlib import Path

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#777777"


def panels(n_rows, n_columns, size, **options):
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options).ravel()


def save(figure, name):
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
    path = Path("output") / f"{name}.png"
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=120)
    print(f"Saved {path}")


def agreement(axes, title, estimates):
    """Plots each (exact, estimate, standard error) as an error in standard errors, and prints the largest."""
    for (label, (exact, value, se)), colour, marker in zip(
        estimates.items(), (BLUE, ORANGE, GREEN), "osD", strict=False
    ):
        errors = (value - exact) / se
        axes.plot(exact, errors, marker, color=colour, label=label, alpha=0.8)
        print(f"{title}, {label}: at most {abs(errors).max():.1f} standard errors from the exact answer")
    axes.axhspan(-2, 2, color=GREY, alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="exact value", ylabel="error, in standard errors", ylim=(-5, 7))
