site_name: fisherscope
site_description: What data can tell you about a model, exactly or with bounds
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
  - Curves and regressions:
      - identify.md
      - design.md
      - posteriors.md
      - curves.md
      - fitted-models.md
  - Networks:
      - networks.md
      - hugging-face.md
      - large-networks.md
      - recipes.md
      - network-files.md
  - Circuits:
      - quantum.md
      - qiskit.md
      - circuits.md
  - Tables:
      - tables.md
      - table-files.md
      - report-method.md
  - Ensembles:
      - ensembles.md
      - conjugate.md
      - draw-files.md
  - Comparing models:
      - evidence.md
      - description-length.md
      - integrals.md
  - Reference:
      - api.md
      - commands.md
      - limits.md
      - stored-format.md
      - papers.md
      - benchmarks.md
      - architecture.md
