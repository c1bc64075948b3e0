# The built-in shapes set. Model-written.
templates:
  - a picture of {}.
  - a flat icon of {}.
  - a drawing of {}.
  - there is {} in the picture.
classes:
  circle: [a circle, a round disc, a filled circle, a round ball, a large round dot]
  star: [a star, a five-pointed star, a star's sharp points, a star shape, a filled star]
  arrow: [an arrow, an arrow pointing right, an arrow's head, an arrow's shaft, a block arrow]
  square: [a square, a filled square, a square's four corners, a square tile, a rectangle]
  heart: [a heart, a love heart, a heart's two lobes, a heart shape, a valentine heart]
  crescent: [a crescent, a crescent moon, a crescent's curved horns, a half moon, a moon shape]
  triangle: [a triangle, a filled triangle, a triangle's three corners, a pyramid, a triangular shape]
  cross: [a cross, a plus sign, a cross's four arms, a medical cross, a thick plus symbol]
  flower: [a flower, a flower's round petals, a six-petal blossom, a daisy, a flower shape]
  hexagon: [a hexagon, a six-sided polygon, a honeycomb cell, a filled hexagon, a hexagonal tile]
  gear: [a gear, a cogwheel, a gear's teeth, a sprocket, a settings cog]
  lightning bolt: [a lightning bolt, a zigzag flash, a thunderbolt, an electricity symbol, a jagged bolt]
