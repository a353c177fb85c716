site_name: tfgda
site_description: Federated simulation and fine-tuning for Keras models
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py"

theme:
  name: material
  font: false  # which would be fetched
  features: [navigation.tabs, navigation.footer, content.code.copy]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub does

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/comments.py]
            preload_modules: [tfgda_settings]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/federation.md
      - tutorials/fine-tuning.md
  - How-to:
      - how-to/install.md
      - Federation:
          - how-to/federate.md
          - how-to/which-algorithm.md
          - how-to/few-clients.md
          - how-to/simulate.md
          - how-to/write-an-algorithm.md
          - how-to/real-conditions.md
          - how-to/privacy.md
          - how-to/scale.md
          - how-to/tff.md
      - Separate machines:
          - how-to/coordinate.md
          - how-to/join.md
      - Fine-tuning:
          - how-to/fine-tune.md
          - how-to/text.md
          - how-to/adapt.md
          - how-to/train-on-a-budget.md
      - Experiments:
          - how-to/predict.md
          - how-to/paper-table.md
          - how-to/tune.md
          - how-to/report.md
          - how-to/resume.md
          - how-to/reproduce.md
  - Concepts:
      - concepts/federation.md
      - concepts/fine-tuning.md
      - concepts/tables.md
      - concepts/comparisons.md
      - concepts/privacy.md
      - concepts/trust.md
      - concepts/runtime.md
      - concepts/architecture.md
  - Reference:
      - reference/settings.md
      - reference/algorithms.md
      - reference/combinations.md
      - reference/data.md
      - reference/run-folder.md
      - reference/federated.md
      - reference/tfgda.md
  - Evidence:
      - evidence/speed.md
      - evidence/algorithms.md
      - evidence/federation.md
      - evidence/tables.md
      - evidence/sites.md
      - evidence/fine-tuning.md
      - evidence/thesis.md
      - evidence/training-methods.md
