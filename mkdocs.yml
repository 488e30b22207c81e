site_name: fisherscope
site_description: Effective dimension and δ-generalisation error, exact or with bounds
strict: true
# Links then work in a copy that is opened from the disk.
use_directory_urls: false
extra_css: [style.css]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Overview: index.md
  - reading.md
  - Guides:
      - tables.md
      - identify.md
      - design.md
      - networks.md
      - quantum.md
      - ensembles.md
      - posteriors.md
      - description-length.md
      - evidence.md
  - In depth:
      - table-files.md
      - large-networks.md
      - curves.md
      - fitted-models.md
      - integrals.md
      - architecture.md
  - Reference:
      - api.md
      - commands.md
      - papers.md
      - benchmarks.md
      - limits.md
      - stored-format.md
