site_name: torch_ext
site_dir: build/site
# So that the pages also open straight from the folder.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # The sources are only read, since an import would compile.
            allow_inspection: false
            docstring_options:
              returns_multiple_items: false
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem)__$"]
            heading_level: 3
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - install.md
  - Guides:
      - guides/small-graphs.md
      - guides/large-graph.md
      - guides/sampled-training.md
      - guides/points.md
      - guides/several-gpus.md
      - guides/own-kernel.md
      - migrating.md
  - Topics:
      - operators.md
      - csr.md
      - attention.md
      - sampling.md
      - points.md
      - scatter.md
      - pyg.md
      - companions.md
      - distributed.md
      - launch.md
  - API reference:
      - reference/index.md
      - reference/graphs.md
      - reference/operators.md
      - reference/scatter.md
      - reference/points.md
      - reference/pyg.md
      - reference/distributed.md
      - reference/launch.md
  - Project:
      - benchmarks.md
      - architecture.md
      - contributing.md
      - glossary.md
