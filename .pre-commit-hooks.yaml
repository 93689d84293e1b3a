- id: derivjax
  name: derivjax check
  description: Check the equations of Markdown notes and Jupyter notebooks.
  entry: derivjax check
  language: python
  types_or: [markdown, jupyter]
  require_serial: true
