"""Planning in a graph of visited cells: the graph, paths and detours through it, and a follower."""
