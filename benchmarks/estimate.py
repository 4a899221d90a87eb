"""Lists the kernels that cost an H200 the most in a compiled program. Nothing is run.

t2t-jax plan --config wmt14_ende_base --target h200-1 --hlo step.txt
python benchmarks/estimate.py step.txt
"""

import argparse
import collections
from pathlib import Path

from t2t_jax.planning.hlo import Program
from t2t_jax.planning.roofline import H200, kernel_costs, total


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("hlo", type=Path, help="what `t2t-jax plan --hlo` wrote")
    parser.add_argument("--top", type=int, default=10, help="how many kinds of kernel to list")
    options = parser.parse_args()

    alike = collections.defaultdict(list)
    for kernel, cost in kernel_costs(Program(options.hlo.read_text()), H200):
        alike[f"{kernel.name.split('.')[0]} {kernel.shapes[0]}"].append(cost)
    kinds = sorted(((total(costs), name) for name, costs in alike.items()), reverse=True)
    print("An ESTIMATE for an H200, without communication. Nothing has run.\n")
    for cost, name in [(total([cost for cost, _ in kinds]), "in all"), *kinds[: options.top]]:
        time, traffic = 1e3 * cost.seconds, cost.bytes / 1e9
        print(f"{time:6.2f} ms {traffic:6.2f} GB {cost.kernels:5} kernels  {name}")


if __name__ == "__main__":
    main()
