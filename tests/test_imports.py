"""The imports between single files. `lint-imports` checks those between packages."""

import graphlib

import grimp


def test_no_files_import_each_other():
    graph = grimp.build_graph("scaling", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    in_order = list(graphlib.TopologicalSorter(imports).static_order())  # A cycle raises an error that names its files.
    assert in_order.index("scaling.errors") < in_order.index("scaling.run.api")
