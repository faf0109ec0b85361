"""Coverage and width of our intervals and of the paper's, on simulated episodes."""

from populations import coverage, simulate

TRIALS = 200

if __name__ == "__main__":
    print(f"Worst bin's coverage / mean half-width, over {TRIALS} trials\n")
    print("| Population | Episodes | `episode` | `paper` |\n|---|---|---|---|")
    for kind in ("ordinary", "rare", "stuck"):
        population = simulate(kind)
        for episodes in (30, 128, 500, 2000):
            results = (coverage(population, episodes, TRIALS, m) for m in ("episode", "paper"))
            cells = " | ".join(f"{held.min():.1%} / {width:.3f}" for held, width in results)
            print(f"| {kind} | {episodes} | {cells} |", flush=True)
