"""Commands for the book's readers and maintainers."""

import argparse
import itertools
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from joblib import Parallel, delayed

from book.tools import chapters, execution, export, labels, mutations, published, results

_DEFAULT_SEED_COUNT = 10


def run_chapters() -> bool:
    """Run each chapter of _toc.yml that has no current result in _build/results."""
    results.update_results(chapters.LISTED_CHAPTERS)
    return True


def build_figure(label: str) -> bool:
    """Run one figure's chapter as far as its cell, and write its files to _build/figures."""
    locations = {
        figure.label: (chapter, figure.cell_index)
        for chapter in reversed(chapters.CHAPTERS)  # so that no draft takes over a label
        for figure in chapters.iter_figures(chapters.read_chapter(chapter))
    }
    if label not in locations:
        sys.exit(f"no figure is labelled {label!r}. The labels are: {', '.join(locations)}")
    chapter, figure_cell_index = locations[label]
    notebook = results.execute_with_figure_files(chapter, figure_cell_index)
    *_, figure = chapters.iter_figures(notebook)
    chapters.write_figure_files(figure, chapters.ROOT / "_build/figures")
    print(f"wrote _build/figures/{label}.pdf, .svg and .csv")
    return True


def build_page(chapter_name: str) -> bool:
    """Build one chapter of notebooks/ on its own, in _build/page."""
    stem = Path(chapter_name).stem
    chapters_by_stem = {chapter.stem: chapter for chapter in chapters.CHAPTERS}
    if stem not in chapters_by_stem:
        sys.exit(
            f"there is no notebooks/{stem}.md. The chapters are: {', '.join(chapters_by_stem)}"
        )
    labels.require_unique_labels(chapters_by_stem[stem])
    results.update_results([chapters_by_stem[stem]])
    output_directory = chapters.ROOT / "_build" / "page"
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    toc_path = output_directory / "_toc.yml"
    toc_path.write_text(f"format: jb-book\nroot: notebooks/{stem}\n")
    options = ["--toc", str(toc_path), "--path-output", str(output_directory)]
    options += ["-W", "-n", "--keep-going", "-q"]
    command = ["jupyter-book", "build", str(chapters.ROOT), *options]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        sys.exit(process.stdout + process.stderr.partition("Traceback")[0])
    print(f"Open _build/page/_build/html/notebooks/{stem}.html")
    return True


def _list_errors_with_seed(master_seed: str, chapter: Path) -> list[str]:
    """Execute `chapter` with `master_seed`, and describe each error and each weaker verdict.

    On another sample, a claim that was published as uninformative may well be verified.
    """
    notebook = execution.execute_chapter(chapter, DISPERSION_SEED=master_seed)
    published_keys = published.load_published_numbers().keys()
    weaker_claims = [
        repr(claim)
        for _, claim in chapters.iter_claims(notebook)
        if claim.verdict != "verified"
        and published.format_claim_key(chapter, claim) not in published_keys
    ]
    return list(dict.fromkeys(chapters.list_errors(notebook) + weaker_claims))


def check_seeds(*master_seeds: str) -> bool:
    """Run every chapter with other master seeds, by default ten random ones.

    Returns whether every run was free of errors and gave no weaker verdict than the published.
    """
    if not master_seeds:
        master_seeds = tuple(str(secrets.randbelow(10**9)) for _ in range(_DEFAULT_SEED_COUNT))
    jobs = list(itertools.product(master_seeds, chapters.LISTED_CHAPTERS))
    parallel = Parallel(n_jobs=-1, return_as="generator")
    error_lists = parallel(delayed(_list_errors_with_seed)(seed, chapter) for seed, chapter in jobs)
    all_passed = True
    for (seed, chapter), errors in zip(jobs, error_lists, strict=True):
        print(f"seed {seed}, {chapter.stem}:", "; ".join(errors) or "passed", flush=True)
        if errors:
            all_passed = False
    return all_passed


def check_mutations(*keywords: str) -> bool:
    """Test each mutation of the library, or those whose name contains one of the keywords.

    Returns whether at least one mutation was selected, and the book's claims caught them all.
    """
    selected = [
        mutation
        for mutation in mutations.MUTATIONS
        if not keywords or any(keyword in mutation.name for keyword in keywords)
    ]
    parallel = Parallel(n_jobs=-1, return_as="generator")
    outcomes = parallel(delayed(mutations.run_mutant)(mutation) for mutation in selected)
    caught_count = 0
    for mutation, (violated_claims, missed_keys) in zip(selected, outcomes, strict=True):
        lines = list(violated_claims) if violated_claims else ["NOT CAUGHT"]
        lines += [f"MISSED BY {key}" for key in missed_keys]
        print(f"{mutation.name}:", *lines, sep="\n    ", flush=True)
        if violated_claims and not missed_keys:
            caught_count += 1
    print(f"{caught_count} of {len(selected)} mutations are caught")
    return len(selected) > 0 and caught_count == len(selected)


def record_numbers() -> bool:
    """Accept the numbers of the last build as the published ones."""
    published.save_built_numbers()
    return True


def export_notebooks() -> bool:
    """Copy the chapters to lab/ as .ipynb notebooks, without overwriting any file."""
    export.write_notebooks(chapters.ROOT / "lab")
    return True


# Each returns whether it succeeded. The first line of its docstring is its help text.
COMMANDS: dict[str, Callable[..., bool]] = {
    "run": run_chapters,
    "figure": build_figure,
    "page": build_page,
    "seeds": check_seeds,
    "sabotage": check_mutations,
    "record": record_numbers,
    "notebooks": export_notebooks,
}


def main() -> int:
    """Run the command that `sys.argv` names, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m book.tools", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary)
        takes_one_label = command in (build_figure, build_page)
        subparser.add_argument("labels", metavar="LABEL", nargs=1 if takes_one_label else "*")
    options = parser.parse_args()
    try:
        succeeded = COMMANDS[options.command](*options.labels)
    except chapters.ChapterError as error:
        sys.exit(str(error))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
