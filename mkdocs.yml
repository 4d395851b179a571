site_name: pyws
theme:
  name: mkdocs
  highlightjs: false
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Manual: [scopes.md, fused.md, checkpoints.md, files.md, exchange.md, tracing.md, dask.md, devices.md, platforms.md, nd4j.md]
  - api.md
  - benchmarks.md
  - Internals: [architecture.md, allocator.md, format.md, checks.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
