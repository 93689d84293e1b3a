- id: derivjax
  name: derivjax check
  description: Check the equations of Markdown notes, Jupyter notebooks and LaTeX files.
  entry: derivjax check --allow-empty
  language: python
  files: (?i)\.(md|markdown|qmd|rmd|ipynb|tex)$
  require_serial: true
