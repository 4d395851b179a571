"""Whole steps of programs under one decorator, beside stock NumPy, a scope and `torch.compile`."""

import argparse
from statistics import geometric_mean

from fused import FUSED, FUSED_ALONE, SCOPE, environment_for, first_call, in_pyws, warm_up
from harness import MIB, in_rounds, machine, print_table, race, save_means, serve_child, take_turns
from whole_steps import PROGRAMS

TORCH = "torch.compile, 2 threads"
CONTENDERS = [SCOPE, "stock", FUSED_ALONE, FUSED, TORCH]


def measure(name, contender):
    function, arguments = PROGRAMS[name]()
    if contender == TORCH:
        import torch

        torch._dynamo.config.suppress_errors = True  # what it cannot compile then runs as it is
        function = torch.compile(function)
    elif contender != "stock":
        function = in_pyws(function, contender)
    figures = first_call(lambda: function(*arguments))
    warm_up(lambda: function(*arguments))
    return figures | take_turns(lambda: function(*arguments) is None)


def compare_steps(names, contenders, rounds, seconds):
    def run(name):
        row = race(__file__, {each: ((name, each), environment_for(each)) for each in contenders}, seconds)
        assert all(row[each]["bits"] == row[SCOPE]["bits"] for each in contenders if each != TORCH), name
        return row

    return in_rounds(names, rounds, run)


def mean_speed(results, contender):
    return geometric_mean(row[contender]["speed-up"] for row in results.values())


def report(results, contenders):
    rows = [
        [name, f"{row[SCOPE]['seconds'] * 1e3:.3g} ms", *(f"{row[each]['speed-up']:.2f}" for each in contenders[1:])]
        for name, row in results.items()
    ]
    rows.append(["geometric mean", "", *(f"{mean_speed(results, each):.2f}" for each in contenders[1:])])
    print_table("Whole steps, over a scope", ["step", *contenders], rows)
    rows = []
    for each in contenders:
        own = [(row[each], row["stock"]) for row in results.values()]
        delays = [ours["first"] - stock["first"] for ours, stock in own]
        rows.append(
            [
                each,
                f"{geometric_mean(ours['peak'] for ours, _ in own) / MIB:.0f}",
                f"{min(delays) * 1e3:,.0f} to {max(delays) * 1e3:,.0f}",
                f"{sum(ours['bits'] == stock['bits'] for ours, stock in own)} of {len(own)}",
            ]
        )
    print_table("Whole steps, in sum", ["", "mean peak MiB", "first call, ms beyond stock's", "same bits"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--no-torch", action="store_true")
    parser.add_argument("--figures", help="a directory in which to leave figures for chart.py")
    options = parser.parse_args()
    print(machine())
    contenders = CONTENDERS[:-1] if options.no_torch else CONTENDERS
    results = compare_steps(options.names, contenders, options.rounds, options.seconds)
    report(results, contenders)
    over_stock = {each: mean_speed(results, each) / mean_speed(results, "stock") for each in contenders}
    save_means(options.figures, "steps", over_stock)


if __name__ == "__main__":
    serve_child(measure)
    main()
