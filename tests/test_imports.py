"""import-linter finds cycles among a package's children, but not those through its `__init__`."""

import grimp


def test_no_package_is_imported_by_what_it_imports():
    graph = grimp.build_graph("mantou", cache_dir=None)
    cycles = [
        (package, *chain)
        for package in graph.modules
        if graph.find_children(package)
        for imported in graph.find_modules_directly_imported_by(package)
        if (chain := graph.find_shortest_chain(imported, package))
    ]
    assert cycles == []
