"""Earlier states of a step tree, so that late feedback gets the probability it had when drawn.

This is a persistent tree, made by path copying. A snapshot is a root in an archive of nodes. It
shares with the previous one every subtree that has not changed since, so it costs O(log P) for each
interval that was updated in between. For example, if one piece of a tree of 1,000 is updated
between two asks, the second snapshot copies the 20 or so nodes above that piece's ends.

Applying a tracker's floor changes every node, and so do many rounds. So the archive has a size
limit, beyond which older asks share snapshots, and their probabilities are only approximate.
"""

from collections.abc import Iterable
from typing import Self

import numpy as np

from dispersion._kernels import step_tree
from dispersion._kernels.jit import grow_array, kernel
from dispersion._typing import Array, Interval

# The archive may hold this many copies of the tree, plus an allowance of nodes for each snapshot.
_MAX_TREE_COPIES = 3
_NODES_PER_SNAPSHOT = 32  # about the paths to a piece's two ends
_MIN_ALLOWANCE = 2**15  # nodes for all snapshots together: 2 MB
_MAX_ALLOWANCE = 2**20  # 60 MB


class Snapshots:
    """Copies of a step tree, each identified by the number of rounds that it had learned."""

    def __init__(self, archive: Array, roots: dict[int, int]) -> None:
        """Copy the nodes in `archive`. `roots` maps a round index to its snapshot's root there."""
        self.archive = archive.copy()
        self.roots = roots
        self._node_count = len(archive)
        # By live node: the index of its copy in the archive, or 0 if it has no up-to-date copy.
        self._archive_indices: Array = np.zeros(0, np.int32)

    @classmethod
    def create_empty(cls) -> Self:
        """Return an archive with no snapshots. Its one node is unused, since index 0 is `LEAF`."""
        return cls(np.zeros(1, step_tree.NODE), {})

    def add_snapshot(
        self, nodes: Array, node_count: int, round_index: int, retained_rounds: Iterable[int]
    ) -> None:
        """Archive the tree in `nodes[:node_count]` as the snapshot of `round_index`.

        If the archive is full, the snapshots that are not in `retained_rounds` are dropped first.
        """
        if self._node_count + node_count > len(self.archive):
            self.compact_archive(retained_rounds, node_count)
            self.archive = grow_array(self.archive, 2 * self._node_count + 3 * node_count)
        if len(self._archive_indices) < node_count:
            self._archive_indices = np.pad(self._archive_indices, (0, 2 * node_count))
        roots = np.array([nodes["child"][step_tree.HEAD, 0]])
        self._node_count = _copy_trees(
            nodes, roots, self._archive_indices, self.archive, self._node_count
        )
        self.roots[round_index] = roots.item()

    def compact_archive(self, retained_rounds: Iterable[int], tree_size: int) -> None:
        """Drop the snapshots that are not in `retained_rounds`, and enforce the size limit.

        The limit depends on `tree_size`, the live tree's node count. Above it, older rounds are
        redirected to shared snapshots.
        """
        rounds = [index for index in dict.fromkeys(retained_rounds) if index in self.roots]
        roots = np.array([self.roots[index] for index in rounds], np.int32)
        allowance = np.clip(_NODES_PER_SNAPSHOT * len(rounds), _MIN_ALLOWANCE, _MAX_ALLOWANCE)
        max_node_count = _MAX_TREE_COPIES * tree_size + allowance
        while True:
            compacted = np.zeros(self._node_count, step_tree.NODE)
            new_indices = np.zeros(self._node_count, np.int32)
            self._node_count = _copy_trees(self.archive, roots, new_indices, compacted, 1)
            self.archive = compacted[: self._node_count]
            distinct_roots = np.unique(roots)  # oldest first
            if self._node_count <= max_node_count or len(distinct_roots) <= 2:
                break
            # In the older half, every second snapshot is replaced by its predecessor.
            kept_roots = np.delete(distinct_roots, np.s_[1 : len(distinct_roots) // 2 + 1 : 2])
            roots = kept_roots[kept_roots.searchsorted(roots, "right") - 1]
        self.roots = dict(zip(rounds, roots.tolist(), strict=True))
        self.invalidate_all()

    def invalidate_interval(self, nodes: Array, left: float, right: float) -> None:
        """Mark as stale the copies of the live `nodes` that an update of [left, right) changes."""
        if len(self._archive_indices) > 0:
            _invalidate_paths(nodes, self._archive_indices, left, right)

    def invalidate_all(self) -> None:
        """Mark the copies of all live nodes as stale, so that the next snapshot is a full copy."""
        self._archive_indices = self._archive_indices[:0]

    def compute_weight_fraction(
        self, round_index: int, domain: Interval, left: float, right: float
    ) -> float:
        """Return the fraction of the weight that [left, right) had in `round_index`'s snapshot."""
        root = self.roots[round_index]
        return _compute_interval_probability(self.archive, root, *domain, left, right)


@kernel
def _copy_trees(
    source: Array, roots: Array, archive_indices: Array, archive: Array, node_count: int
) -> int:
    """Copy the trees at `roots` from `source` to `archive[node_count:]`, and return the new count.

    Both are arrays of `step_tree.NODE`. `archive_indices` maps each source node to its copy, or to
    0. A node that has a copy is shared, and not copied again. That map is updated, and `roots` is
    overwritten with the copies' indices.
    """
    next_to_scan = node_count  # as in Cheney's algorithm, the archive's tail is the queue
    for i in range(len(roots)):
        links = roots[i : i + 1]
        while True:
            for side in range(len(links)):
                index = links[side]
                if index != step_tree.LEAF and not archive_indices[index]:
                    archive[node_count] = source[index]
                    archive_indices[index] = node_count
                    node_count += 1
                links[side] = archive_indices[index]
            if next_to_scan == node_count:
                break
            links = archive[next_to_scan].child[:]
            next_to_scan += 1
    return node_count


@kernel
def _invalidate_paths(nodes: Array, archive_indices: Array, left: float, right: float) -> None:
    """Zero `archive_indices` for the nodes on the paths from the root to `left` and to `right`.

    `archive_indices` maps each of the step tree's `nodes` to its archived copy. A zero makes the
    next snapshot copy that node again.
    """
    for x in (left, right):
        index = step_tree.get_root(nodes)
        while index != step_tree.LEAF:
            if index < len(archive_indices):
                archive_indices[index] = 0
            side = int(nodes[index].split < x)
            index = nodes[index].child[side]


_compute_interval_probability = kernel(step_tree.compute_interval_probability)
