site_name: nas-runner
strict: true
theme:
  name: mkdocs
  highlightjs: false  # which would be fetched from another host
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Guides:
      - auto.md
      - spaces.md
      - own-model.md
      - time.md
      - graphs.md
      - forecasting.md
      - pictures-and-text.md
      - scripts.md
      - python.md
      - deploy.md
      - diagnosis.md
      - backends.md
      - scaling.md
  - Reference:
      - reference.md
      - functions.md
      - data.md
      - resume-and-failures.md
      - shortcuts.md
      - glossary.md
  - benchmarks.md
  - architecture.md
