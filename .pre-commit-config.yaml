# After `pip install -e ".[test,lint]"`, run `pre-commit install`. The hooks use that environment.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, jupyter]
      - id: pyright
        name: pyright
        entry: pyright
        language: unsupported
        files: ^(jaxrobust|theory)/.*\.py$
        pass_filenames: false
