# Each description is put into every template, and the embeddings are averaged.
# Another prompt file may give `templates` or `fallback` of its own.
templates:
  - "{}."
  - a photo of {}.
  - a cropped photo of {}.
  - a close-up photo of {}.

# The descriptions of a class that has no entry under `classes`.
fallback:
  - a {}
  - the whole {}
  - a part of a {}
  - a small {}
  - a large {}
