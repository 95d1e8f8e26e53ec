site_name: polars_probest
theme: readthedocs
nav:
  - index.md
  - Recipes:
      - recipes/segments.md
      - recipes/risky-segments.md
      - recipes/change.md
      - recipes/associations.md
      - recipes/simpson.md
      - recipes/survey.md
      - recipes/scorecard.md
      - recipes/percentiles.md
      - recipes/joint.md
      - recipes/unusual.md
  - charts.md
  - semantics.md
  - rates.md
  - search.md
  - classifiers.md
  - shipping.md
  - export.md
  - density.md
  - scale.md
  - coming-from.md
  - api.md
  - performance.md
  - format.md
  - internals.md
  - changelog.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_root_heading: true
            show_source: false
            members_order: source
            filters: ["!^_"]
