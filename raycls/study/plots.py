"""The study's plots, drawn from its figures."""

import numpy as np
from matplotlib.figure import Figure

from raycls.study.subject import Figures

REAL, CONTROL = "#1f77b4", "#999999"


def label(key: str) -> str:
    """A key of the figures, in words."""
    names = {
        "three_hop": "Three-hop",
        "combined": "Direct + three-hop",
        "biases": "Biases only",
        "svd": "Classic SVD",
        "smooth_users": "Smooth over friends",
        "smooth_items": "Smooth over items",
        "smooth_users_relabelled": "Smooth over relabelled friends",
        "smooth_items_relabelled": "Smooth over relabelled items",
    }
    return names.get(key, key.replace("_", " ").capitalize())


def _figure(rows: int = 1) -> Figure:
    return Figure(figsize=(9, 0.6 + 2.6 * rows), layout="constrained")


def distributions(figures: Figures) -> Figure:
    rows = len(figures["distributions"]) // 2
    figure = _figure(rows)
    for place, (name, values) in enumerate(figures["distributions"].items(), 1):
        axes = figure.add_subplot(rows, 2, place, xlabel=label(name), ylabel="How many", xscale="log")
        axes.stairs(values["raw"]["histogram"], values["edges"], fill=True, color=CONTROL, alpha=0.5, label="Raw")
        axes.stairs(values["pruned"]["histogram"], values["edges"], color=REAL, linewidth=1.5, label="Pruned")
        axes.set_yscale("symlog", linthresh=1)
    figure.axes[0].legend()
    return figure


def similarity(figures: Figures) -> Figure:
    figure, shares, edges = _figure(), figures["similarity"]["shares"], figures["similarity"]["edges"]
    axes = figure.add_subplot(xlabel="Direct score", ylabel="Share of links")
    axes.stairs(shares["rewired"], edges, fill=True, color=CONTROL, alpha=0.5, label="Rewired friends")
    axes.stairs(shares["friends"], edges, color=REAL, linewidth=1.5, label="Friends")
    axes.legend()
    return figure


def link_accuracy(figures: Figures) -> Figure:
    figure = _figure()
    panels = ("auc", "AUC", 0.5), ("precision", "Precision", figures["chance_precision"])
    for axes, (measure, title, chance) in zip(figure.subplots(1, 2), panels, strict=True):
        real = {label(name): value for name, value in figures[measure].items() if value is not None}
        axes.bar(list(real), list(real.values()), -0.35, align="edge", color=REAL, label="Real data")
        if null := figures["null"][measure]:
            means, sds = np.transpose([[spread["mean"], spread["sd"]] for spread in null.values()])
            names = list(map(label, null))
            axes.bar(names, means, 0.35, align="edge", yerr=sds, color=CONTROL, label="Rewired item graph")
        axes.axhline(chance, color="black", linestyle=":", label="Chance")
        axes.set_ylabel(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def rmse_by_alpha(figures: Figures) -> Figure:
    figure, alphas, curves = _figure(), figures["settings"]["alphas"], figures["rmse_by_alpha"]
    for place, (name, curve) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), place, title=label(name), xlabel="α", ylabel="RMSE", xscale="log")
        axes.plot(alphas, curve["test"], "o-", color=REAL, label="Real graph")
        axes.plot(alphas, curve["relabelled"], "s--", color=CONTROL, label="Relabelled graph")
        axes.axhline(figures["rmse"]["svd"], color="black", linestyle=":", label="Classic SVD")
        axes.legend()
    return figure
