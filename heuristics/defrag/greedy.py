"""The greedy defragmenter: the cheapest rack first, and each of its pieces to the tightest hole."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable

from rackfit.heuristics.defrag.board import Board
from rackfit.heuristics.defrag.options import Option, Options
from rackfit.heuristics.defrag.scene import TRIFLE


def greedy(options: Options) -> Board:
    """With gangs it is run twice, charging a gang's restart to its first rack or to all alike, keeping the better."""
    scene = options.scene
    boards = [complete(Board(scene, options.goal), options)]
    if any(option.gangs for option in options.all):
        pieces = Counter(piece.job for piece in scene.pieces)
        board = Board(scene, options.goal)

        def shared_price(option: Option) -> float:
            unpaid = (job for job in option.gangs if not board.paid[job])
            return board.price(option) - sum(scene.cost[job] * (1 - 1 / pieces[job]) for job in unpaid)

        boards.append(complete(board, options, shared_price))
    return max(boards, key=lambda board: (board.progress, -board.cost))


def within_budget(board: Board, more: float = 0) -> bool:
    """The trifles that are added to every move must not break a budget that is met exactly."""
    return board.cost + more <= board.goal.budget + TRIFLE * (len(board.where) + 32)


def _affordable(board: Board, option: Option) -> bool:
    return board.goal.budget == math.inf or within_budget(board, board.price(option))


def complete(board: Board, options: Options, price: Callable[[Option], float] | None = None) -> Board:
    """Take a board as far towards its goal as greed gets."""
    price = price or board.price
    stuck = _cheapest_first(board, options, price)
    if board.progress < board.goal.full:
        _spend_free_slots(board, options, stuck)
    trim(board)
    return board


def _cheapest_first(board: Board, options: Options, price: Callable[[Option], float]) -> list[Option]:
    """Returns the options for whose pieces there was no room, cheapest first."""
    everything, stuck = options.all, dict[int, Option]()
    with_gang = defaultdict(list)
    for number, option in enumerate(everything):
        for job in option.gangs:
            with_gang[job].append(number)

    def entry(number: int) -> tuple[float, int, int]:
        option = everything[number]
        gain = board.gain(option)
        return (price(option) / gain if gain > 0 else math.inf, option.bin - gain, number)

    heap = list(map(entry, range(len(everything))))
    heapq.heapify(heap)
    while heap and board.progress < board.goal.full:
        key, _, number = heapq.heappop(heap)
        option, now = everything[number], entry(number)
        if now[0] == math.inf:
            continue
        if now[0] > key + 1e-9:
            heapq.heappush(heap, now)
            continue
        unpaid = [job for job in option.gangs if not board.paid[job]]
        if not _affordable(board, option):
            continue
        if not board.switch(option.rack, option):
            stuck[number] = option
        for job in unpaid if board.chosen.get(option.rack) is option else ():  # its other racks are cheaper now
            for other in with_gang[job]:
                heapq.heappush(heap, entry(other))
    return list(stuck.values())


def _spend_free_slots(board: Board, options: Options, stuck: list[Option]) -> None:
    """One free slot, given up, may hold the pieces of several racks. Whatever does not pay is undone."""
    free = [rack for rack, option in board.chosen.items() if not option.pieces]
    history: list[tuple[int, Option | None]] = []
    best, kept, size = board.progress, 0, board.goal.size

    def switch(rack: int, option: Option | None) -> bool:
        old = board.chosen.get(rack)
        if done := board.switch(rack, option):
            history.append((rack, old))
        return done

    for option in stuck:
        if board.progress >= board.goal.full:
            break
        if board.gain(option) <= 0 or not _affordable(board, option):
            continue
        if (
            not (history and switch(option.rack, option))
            and free
            and _nodes_needed(board, option) < option.slots * size
        ):
            switch(free[-1], None)
            if switch(option.rack, option):
                free.pop()
            else:
                board.switch(*history.pop())
        if board.progress > best:
            best, kept = board.progress, len(history)
    for rack, old in reversed(history[kept:]):
        board.switch(rack, old)


def _nodes_needed(board: Board, option: Option) -> float:
    return sum([piece.share / board.scene.topology.most_gpus or piece.nodes for piece in option.pieces])


def trim(board: Board) -> None:
    """Drop the dearest options that the goal does not need, or the budget does not cover."""
    if board.slots <= board.goal.slots and board.odd <= 1 and within_budget(board):
        return
    cost = board.scene.cost
    for option in sorted(board.chosen.values(), key=lambda o: -o.cost - sum(cost[j] / board.paid[j] for j in o.gangs)):
        needless = board.goal.progress(board.slots - option.slots, board.odd - option.odd) == board.progress
        if needless or not within_budget(board):
            board.switch(option.rack, None)
