"""Semantic search over gemmd's manual, checked against NumPy. Needs sentence-transformers.

The paragraphs' embeddings stay in the daemon, and only each question's ten best come back.
"""

import argparse
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import gemmd

HITS = 10
QUESTIONS = [
    "How do I stop strangers from using my server?",
    "What happens when the graphics card fails?",
    "How accurate are single-precision results?",
    "Can I speed up R without changing my script?",
    "How do I avoid sending the same weights again and again?",
    "Is it safe to fork?",
    "How do I read a CSV file?",
    "Which metrics can Prometheus collect?",
]


def paragraphs(folder: Path) -> dict[str, str]:
    """Each distinct paragraph of some length, and the name of its page."""
    found = {}
    for page in sorted(folder.glob("*.md")):
        for paragraph in page.read_text(encoding="utf-8").split("\n\n"):
            if len(words := paragraph.split()) >= 12:
                found[" ".join(words)] = page.name
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--url", help="the daemon")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    pages = paragraphs(arguments.docs)
    if len(pages) < HITS:
        sys.exit(f"{arguments.docs} has fewer than {HITS} paragraphs of Markdown")
    texts = list(pages)

    with gemmd.connect(arguments.url) as g:
        model = SentenceTransformer(arguments.model, device="cpu")
        embeddings = np.asarray(model.encode(texts, normalize_embeddings=True))
        queries = np.asarray(model.encode(arguments.questions, normalize_embeddings=True))
        corpus = g.put(embeddings)
        scores, hits = g.matmul(queries, corpus.T, top_k=HITS)
        times = timeit.repeat(lambda: g.matmul(queries, corpus.T, top_k=HITS), number=1, repeat=51)
        backend = g.info()["backend"]

    for question, score, hit in zip(arguments.questions, scores[:, 0], hits[:, 0], strict=True):
        print(f"{question}\n  {score:.2f} {pages[texts[hit]]}: {texts[hit][:100]}")
    exact = queries.astype(np.float64) @ embeddings.astype(np.float64).T
    same = (hits == np.argsort(-exact, kind="stable")[:, :HITS]).all(axis=1)
    error = np.abs(scores - np.take_along_axis(exact, hits, 1)).max()
    print(f"{len(texts)} paragraphs; {statistics.median(times) * 1e3:.2f} ms a search on {backend}")
    print(f"NumPy's {HITS} hits for {same.sum()} of {same.size}; scores differ by {error:.1e}")
    if not (same.all() and error < 1e-5):
        sys.exit("the hits differ from NumPy's")


if __name__ == "__main__":
    main()
