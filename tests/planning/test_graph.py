"""The graph of cells, journeys through it, and routes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.core import select
from jaxrl_hier.envs import MazeLayout
from jaxrl_hier.hierarchy import CoMovement
from jaxrl_hier.planning import (
    CellGraph,
    Journey,
    JourneyConfig,
    Route,
    RouteBook,
    cell_tolls,
    divided_cells,
    edge_costs,
    exploration_weights,
    follow_journey,
    node_toward,
    plan_path,
    shortest_paths,
    trace_path,
)

KEY = jax.random.PRNGKey(0)


find, fail, record = map(compiled, (CellGraph.find, CellGraph.fail, RouteBook.record))
costs_of, best = compiled(edge_costs), compiled(RouteBook.best)


@compiled
def visited(capacity, points, rewards):
    graph = CellGraph.init(points.shape[1], capacity=capacity)
    return graph.visit(points[:-1], points[1:], rewards)


def walked(*points, capacity=32, rewards=None):
    """The first point is only where the walk starts."""
    points = np.float32(points)
    return visited(capacity, points, 0 * points[1:, 0] if rewards is None else rewards)


def edge(graph, values, start, end):
    source, target = find(graph, np.float32([start, end]))
    return values[target, graph.neighbours[target].tolist().index(source)]


def test_a_walk_adds_its_cells_and_those_beside_them():
    rewards = np.float32([0, 1, 3])
    graph = walked([0, 0], [0.2, 0], [0.8, 0.1], [1.0, 0.3], rewards=rewards)
    cells = {tuple(x) for x in graph.cells[: graph.size].tolist()}
    assert cells == {(0, 0), (1, 0), (-1, 0), (2, 0), (0, 1), (0, -1), (1, 1), (1, -1)}
    node = find(graph, jnp.array([1.4, -0.4]))
    assert (graph.visits[node], graph.rewards[node], graph.visits.sum()) == (2, 2, 3)
    np.testing.assert_allclose(graph.waypoints[node], [0.9, 0.2], rtol=1e-6)
    assert edge(graph, graph.successes, [0, 0], [1, 0]) == graph.successes.sum() == 1
    assert find(graph, jnp.array([5.0, 5.0])) == -1


@pytest.mark.parametrize("dimensions", [1, 3])
def test_neighbours_are_the_cells_that_touch(dimensions):
    graph = walked(*np.random.default_rng(0).uniform(-2, 2, (6, dimensions)), capacity=40)
    cells = np.asarray(graph.cells[: graph.size])
    for node, cell in enumerate(cells):
        touching = np.flatnonzero(np.abs(cells - cell).max(1) == 1)
        assert set(graph.neighbours[node].tolist()) - {-1} == set(touching)


def test_a_full_graph_takes_no_more_cells_and_miscounts_nothing():
    graph = walked([0], [0], [2], [4], capacity=2)
    assert graph.size == 2 and graph.visits.tolist() == [1, 1] and not graph.successes.any()
    with pytest.raises(UsageError, match="1 to 3 dimensions"):
        CellGraph.init(4, capacity=2)


def test_an_edge_costs_its_length_over_its_chance_cubed():
    graph = walked([0, 0], [0, 0], [1, 1])
    origin, corner, east = find(graph, np.float32([[0, 0], [1, 1], [1, 0]]))
    graph = fail(graph, np.array([origin, origin, -1]), np.array([corner, east, -1]))
    costs = costs_of(graph)
    assert edge(graph, costs, [0, 0], [1, 1]) == pytest.approx(2**0.5 / (2 / 3) ** 3)
    assert edge(graph, costs, [0, 0], [1, 0]) == 8
    assert edge(graph, costs, [0, 0], [0, 1]) == 1
    assert edge(graph, costs, [1, 0], [0, 0]) == edge(graph, costs, [0, 1], [1, 0]) == np.inf
    assert edge(graph, costs_of(graph.forget(0.5)), [0, 0], [1, 0]) == pytest.approx(1.5**3)
    assert edge(graph, costs_of(graph, clearance=8), [0, 0], [0, 1]) == 1 + 6
    weights = compiled(exploration_weights)(graph, jnp.ones(32), exponent=2)
    assert weights[east] == pytest.approx(21**-2 / 2)


@given(st.lists(st.tuples(*[st.integers(-(10**6), 10**6)] * 2), min_size=8, max_size=8))
def test_the_hash_table_finds_each_cell_and_no_other(cells):
    points = np.repeat(np.float32(cells), 2, 0)  # Every other step stays put.
    graph = walked(*points, capacity=40)
    known = {tuple(x): node for node, x in enumerate(graph.cells[: graph.size].tolist())}
    asked = np.concatenate([points, points + 1, points + np.float32([0, 1])])
    expected = [known.get(tuple(x), -1) for x in asked.tolist()]
    assert len(known) == graph.size and min(expected[:16]) >= 0
    assert find(graph, asked).tolist() == expected
    assert find(compiled(CellGraph.indexed)(graph), asked).tolist() == expected


def test_a_jump_is_a_hazard_where_it_starts_and_an_end_where_it_ends():
    @compiled
    def graph_of(start, end, is_fatal, mask):
        graph = CellGraph.init(1, capacity=16)
        return graph.visit(start, end, jnp.array([1, 1, jnp.nan, 1]), is_fatal, mask=mask)

    start, end = np.float32([[0], [0], [0], [20]]), np.float32([[0], [9], [1], [20]])
    graph = graph_of(start, end, np.arange(4) == 2, np.arange(4) < 3)
    here, next_door, *unknown = find(graph, np.float32([[0], [1], [9], [20]]))
    assert unknown == [-1, -1] and graph.hazards[here] == 0.5 and graph.hazards[next_door] == 1
    assert (graph.rewards[here], graph.rewards[next_door], graph.successes.sum()) == (1, 0, 1)


def field(capacity=96):
    """Return a field of 7 by 7 cells, whose rows and columns have been walked both ways."""
    cells = np.float32(np.argwhere(np.ones((7, 7))))
    start, end = (np.repeat(cells, 4, 0),) * 2
    end = np.clip(end + np.tile([[1, 0], [-1, 0], [0, 1], [0, -1]], (49, 1)), 0, 6, dtype="f")
    return compiled(lambda: CellGraph.init(2, capacity=capacity).visit(start, end, 0 * end[:, 0]))()


def marked(graph, name, value, *cells):
    values = np.array(getattr(graph, name))
    values[find(graph, np.float32(cells))] = value
    return graph._replace(**{name: values})


@pytest.mark.parametrize(("goal_reward", "toll"), [(0.0, 6), (2.0, 2), (-1.0, 1_000)])
def test_a_toll_is_the_reward_lost_over_the_price_of_time(goal_reward, toll):
    graph = field()._replace(rewards=np.full(96, -1, "f"), goal_reward=np.float32(goal_reward))
    graph = marked(graph, "rewards", -7, [3, 3])
    tolls = compiled(cell_tolls)(graph)
    assert tolls[find(graph, np.float32([3, 3]))] == tolls.sum() == pytest.approx(toll)


def test_an_edge_pays_for_the_hazards_that_it_enters_cuts_or_comes_near():
    graph = marked(field(), "hazards", 0.5, [3, 3])
    costs = costs_of(graph, hazard_cost=10)
    assert edge(graph, costs, [2, 3], [3, 3]) == 1 + 5
    assert edge(graph, costs, [2, 3], [3, 2]) == pytest.approx(2**0.5 * (1 + 5) + 1.25)
    assert edge(graph, costs, [2, 2], [3, 2]) == 1 + 1.25
    assert edge(graph, costs, [2, 1], [3, 1]) == 1


def test_an_edge_is_in_doubt_until_it_is_crossed_in_its_own_direction():
    graph = walked([0, 0], [0, 0], [1, 0], [1, 1])
    costs = costs_of(graph, doubt=50)
    assert [edge(graph, costs, *x) for x in (([0, 0], [1, 0]), ([1, 0], [0, 0]))] == [1, 51]
    assert edge(graph, costs, [0, 0], [1, 1]) > 50  # A thin wall may end between the two.
    assert edge(field(), costs_of(field(), doubt=50), [0, 0], [1, 1]) == pytest.approx(2**0.5)


def test_caution_charges_for_seldom_visited_cells_up_to_a_limit():
    graph = field()
    graph = graph._replace(visits=np.where(graph.visits > 0, 100, 0).astype(graph.visits.dtype))
    for visits, cost in ((400, 1.5), (100, 3), (25, 9), (1, 21)):
        costs = costs_of(marked(graph, "visits", visits, [3, 3]), caution=2)
        assert edge(graph, costs, [2, 3], [3, 3]) == pytest.approx(cost)


def test_a_path_goes_round_a_hazard_and_is_the_same_in_a_larger_table():
    @compiled
    def path(graph):
        journey, start, goal = Journey.init(2), jnp.zeros(2), jnp.array([6.0, 0])
        config = JourneyConfig(clearance=0)
        nodes = graph.on_used_rows(lambda x: plan_path(x, journey, start, goal, KEY, config=config))
        return graph.cells[nodes], nodes >= 0

    strip = [[3, y] for y in range(4)]
    paths = [path(marked(field(x), "hazards", 0.1, *strip)) for x in (96, 9_000)]
    small, large = (cells[is_real].tolist() for cells, is_real in paths)
    assert small == large and small[-1] == [6, 0] and min(y for x, y in small if x == 3) >= 5


@pytest.mark.parametrize("angle", [0.0, 0.2, 0.8])
def test_the_cells_that_a_thin_wall_divides_are_found(angle):
    random, normal = np.random.default_rng(0), np.float32([np.cos(angle), np.sin(angle)])
    start, heading = random.uniform(-4, 4, (1_500, 1, 2)), random.uniform(0, 7, (1_500, 1))
    way = np.stack([np.cos(heading), np.sin(heading)], -1)
    free = start + 0.25 * np.arange(20)[:, None] * way
    beyond = np.minimum(np.sign(start @ normal - 0.2) * (free @ normal - 0.2), 0)
    positions = free - 2 * (np.sign(start @ normal - 0.2) * beyond)[..., None] * normal  # Rebounds.
    positions, first = np.float32(positions.reshape(-1, 2)), np.arange(30_000) % 20 == 0

    @compiled
    def found(positions):
        graph = CellGraph.init(2, capacity=400).visit(positions, positions, 0 * positions[:, 0])
        return graph.cells, graph.visits, divided_cells(graph, positions, first)

    cells, visits, evidence = found(positions)
    gaps, is_inner = np.abs(cells @ normal - 0.2), (np.abs(cells) < 4).all(1) & (visits > 0)
    assert evidence[is_inner & (gaps < 0.45)].all() and not evidence[is_inner & (gaps > 0.75)].any()


def test_short_random_walks_on_an_open_floor_feign_no_wall():
    random = np.random.default_rng(0)
    moves = random.normal(0, 0.15, (60, 20, 2)).repeat(5, 1)
    positions = np.float32(random.uniform(-5, 5, (60, 1, 2)) + moves.cumsum(1)).reshape(-1, 2)

    @compiled
    def found(positions):
        graph = CellGraph.init(2, capacity=1_000).visit(positions, positions, 0 * positions[:, 0])
        return divided_cells(graph, positions, np.arange(6_000) % 100 == 0)

    assert not found(positions).any()


def test_shortest_paths_are_scipy_s():
    random = np.random.default_rng(0)
    neighbours = np.array([random.choice(31, 3, replace=False) - 1 for _ in range(30)], np.int32)
    costs, matrix = random.uniform(1, 9, (30, 3)).astype(np.float32), np.zeros((30, 30))
    for node, k in np.argwhere(neighbours >= 0):
        matrix[neighbours[node, k], node] = costs[node, k]
    expected, before = scipy.sparse.csgraph.dijkstra(matrix, indices=4, return_predecessors=True)
    distances, predecessors = compiled(shortest_paths)(neighbours, costs, 4)
    np.testing.assert_allclose(distances, expected, rtol=1e-5)
    np.testing.assert_array_equal(predecessors, np.maximum(before, -1))


def test_a_path_is_padded_or_cut():
    predecessors = jnp.array([2, 0, -1, 1])
    assert compiled(trace_path)(predecessors, 1, length=4).tolist() == [2, 0, 1, -1]
    assert compiled(trace_path)(predecessors, 3, length=2).tolist() == [2, 0]


def test_an_unknown_goal_is_sought_from_the_frontier():
    graph = walked([0], [0], [1], [2])

    @compiled
    def chosen(graph, goal):
        distances, _ = shortest_paths(graph.neighbours, edge_costs(graph), graph.find(0 * goal))
        return graph.cells[node_toward(graph, distances, goal), 0]

    assert [chosen(graph, np.float32([x])) for x in (1, 9, -9)] == [1, 3, -1]


@pytest.mark.parametrize(("doubt", "cell"), [(0, [0, 1]), (1_000, [0, 5])])
def test_doubt_goes_round_a_wall_to_a_goal_beside_the_visited_cells(doubt, cell):
    out, up, back = ([x, 0] for x in range(13)), ([12, y] for y in range(6)), range(12, 0, -1)
    graph, goal = walked([0, 0], *out, *up, *([x, 5] for x in back), capacity=128), jnp.r_[0.0, 5]

    @compiled
    def chosen(graph):
        distances, _ = shortest_paths(graph.neighbours, edge_costs(graph), graph.find(0 * goal))
        return graph.cells[node_toward(graph, distances, goal, doubt=doubt)]

    assert chosen(graph).tolist() == cell


def one_stop(x, *, kind):
    return Route(np.float32([[x], [0], [0]]), np.int32([kind, 0, 0]))


def recorded(book, *episodes):
    for route, has_arrived in episodes:
        book = record(book, route, np.array(has_arrived))
    return book


def test_a_route_is_kept_once_it_arrives_and_must_prove_itself():
    direct, detour, other = Route.direct(1), one_stop(7.0, kind=1), one_stop(7.0, kind=2)
    book = recorded(RouteBook.init(1, capacity=2), (direct, False), (other, False))
    assert not book.tries.any()
    book = recorded(book, (detour, True), (direct, True), (direct, False))
    np.testing.assert_allclose(book.chances, [1 / 4, 1 / 3])
    assert best(book).kinds.tolist() == [1, 0, 0]
    book = recorded(book, (direct, True), (other, True))
    assert book.routes.kinds[:, 0].tolist() == [0, 2] and not best(book).kinds.any()


def test_a_varied_route_stays_in_visited_cells_and_may_wait():
    graph = walked([0], [0], [1], [2])
    book = recorded(RouteBook.init(1, capacity=2), (one_stop(2.0, kind=1), True))
    points, kinds = compiled(jax.vmap(RouteBook.draw, (None, None, 0)))(
        book, graph, jax.random.split(KEY, 500)
    )
    assert points.min() >= -0.5 and points.max() <= 2.5
    assert len(np.unique(points[kinds == 2])) > 5


@compiled
def followed(graph, journey, goal):
    """Return the journeys, the positions and the failed edges of a body on a line."""

    def step(carry, key):
        journey, position = carry
        config = JourneyConfig(patience=4)
        journey, failed = follow_journey(graph, journey, position, goal, key, config, stays=False)
        position += jnp.clip(journey.aim - position, -0.25, 0.25)
        return (journey, position), (journey, position[0], failed)

    return jax.lax.scan(step, (journey, jnp.zeros(1)), jax.random.split(KEY, 40))[1]


@pytest.mark.parametrize(("kind", "steps_at_stop"), [(1, 0), (2, 5)])
def test_the_body_waits_at_a_stop_of_that_kind_holds_the_goal_and_explores(kind, steps_at_stop):
    # It comes within a cell of the stop at 1.5. A wait is 8 steps, of which 4 lead to it.
    start = Journey.init(1)._replace(route=one_stop(2.375, kind=kind))
    graph = walked(*np.arange(-1, 7)[:, None])
    journeys, positions, failed = followed(graph, start, np.float32([6]))
    arrival, departure = journeys.has_reached_goal.argmax(), journeys.is_exploring.argmax()
    assert (positions[:departure] == 2.375).sum() == steps_at_stop and (failed == -1).all()
    assert departure == arrival + 4 and positions[departure - 1] == 6


def test_the_position_s_entries_are_found_in_any_units():
    position, other = np.random.default_rng(0).normal(size=(2, 50, 2))
    state = np.column_stack([-1e-3 * position[:, 1], other[:, 0], position[:, 0], 0 * other[:, 0]])
    flags = CoMovement.init(4, 2).update(state, position).tells_position()
    assert flags.tolist() == [True, False, True, False]


def explored(layout, goal, rounds, *, trap=lambda position, is_shut: is_shut, door=None):
    """Return the graph of a scripted walker, and where its greedy episodes end.

    Wherever the `trap` is true, it shuts the cell at the `door` for the rest of the episode.
    """
    maze, config, goal = MazeLayout(layout, 3.0), JourneyConfig(patience=4), jnp.array(goal)

    def episode(graph, book, key, is_greedy):
        is_exploring = jax.random.bernoulli(key) & ~is_greedy
        route = select(is_greedy, book.best(), book.draw(graph, jax.random.fold_in(key, 1)))

        def step(carry, key):
            graph, journey, position, is_shut = carry
            journey, failed = follow_journey(graph, journey, position, goal, key, config)
            way = journey.aim - position
            moved = position + 0.4 * way / jnp.maximum(jnp.linalg.norm(way), 0.4)
            at_door = door is not None and (jnp.abs(moved - jnp.array(door)) < 1.5).all()
            moved = jnp.where(maze.is_wall(moved) | (is_shut & at_door), position, moved)
            graph = graph.visit(position[None], moved[None], jnp.zeros(1)).fail(*failed[:, None])
            return (graph, journey, moved, trap(moved, is_shut)), None

        journey = Journey.init(2)._replace(is_exploring=is_exploring, route=route)
        start = graph, journey, jnp.zeros(2), False
        (graph, journey, end, _), _ = jax.lax.scan(step, start, jax.random.split(key, 150))
        counted = book.record(route, journey.has_reached_goal)
        return (graph, select(is_exploring, book, counted)), end

    start = CellGraph.init(2, capacity=160), RouteBook.init(2, capacity=8)
    inputs = jax.random.split(KEY, rounds), np.arange(rounds) >= rounds - 3
    (graph, _), ends = compiled(jax.lax.scan)(lambda x, y: episode(*x, *y), start, inputs)
    return maze, graph, np.linalg.norm(ends[-3:] - goal, axis=1)


def test_a_scripted_walker_maps_a_maze_and_finds_its_way():
    maze, graph, gaps = explored("G../##./S..", [0.0, 6.0], 20)
    assert gaps.max() < 0.1
    assert (graph.visits > 0).sum() == 7 * 9  # That is every open cell.
    assert not maze.is_wall(graph.waypoints[graph.visits > 0]).any()


@pytest.mark.slow
def test_it_finds_a_detour_where_the_direct_way_shuts_the_door():
    def trap(position, is_shut):
        return is_shut | (jnp.abs(position - jnp.array([0, 3])) < 1.5).all()

    *_, gaps = explored("G#/../../S.", [0.0, 9.0], 300, trap=trap, door=[0, 9])
    assert gaps.max() < 0.1
