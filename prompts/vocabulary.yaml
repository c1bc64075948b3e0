# The fixed list that fusion compares every patch with. Model-written, and the same for every data set and fold.
templates: ["a photo of a {}.", "a cropped photo of the {}."]
classes:
  scenery: [sky, cloud, sun, grass, lawn, field, meadow, tree, forest, bush, hedge, foliage, branch, tree trunk, ground,
    dirt, mud, sand, gravel, rock, cliff, mountain, hill, snow, ice, water, sea, wave, river, lake, beach, hay, fog,
    smoke, fire, shadow, darkness, blurry background, plain background, road, street, sidewalk, pavement, path, runway,
    parking lot, railway track, platform, bridge, tunnel, harbor, dock, building, house, tower, skyscraper, barn, roof,
    wall, brick wall, tiled wall, fence, railing, gate, pole, wire, net, cage, stairs, pillar, window, door, ceiling,
    floor, wooden floor, tiled floor, carpet, rug, curtain, blinds, fabric, wood, metal, concrete, glass, plastic, paper,
    text, logo, graffiti, stage, court, stadium, room, kitchen, office, shop]
  objects: [person, man, woman, child, baby, face, hair, hand, leg, shirt, jacket, trousers, dress, hat, helmet, shoe,
    glasses, tie, glove, watch, backpack, handbag, suitcase, umbrella, dog, cat, horse, cow, sheep, goat, pig, deer,
    rabbit, squirrel, mouse, monkey, bear, elephant, giraffe, zebra, lion, tiger, fox, camel, bird, duck, chicken, owl,
    fish, whale, turtle, snake, lizard, frog, crab, insect, butterfly, spider, car, van, truck, bus, tractor, trailer,
    cart, carriage, train, tram, bicycle, motorcycle, scooter, stroller, wheelchair, wheel, airplane, helicopter, boat,
    ship, crane, machine, engine, traffic light, street lamp, road sign, billboard, flag, fire hydrant, traffic cone,
    mailbox, statue, fountain, tent, bench, chair, stool, armchair, sofa, bed, table, desk, counter, shelf, bookcase,
    cabinet, drawer, wardrobe, fireplace, radiator, lamp, candle, mirror, painting, poster, clock, cushion, blanket,
    towel, tablecloth, vase, flower, potted plant, basket, box, bucket, barrel, trash can, bag, sink, toilet, bathtub,
    refrigerator, oven, microwave, washing machine, kettle, pan, plate, bowl, cup, wine glass, bottle, jar, can, fork,
    knife, spoon, bread, sandwich, pizza, cake, meat, egg, salad, vegetable, fruit, apple, banana, orange, tomato,
    mushroom, leaf, television, computer monitor, laptop, keyboard, computer mouse, printer, loudspeaker, phone, camera,
    remote control, cable, circuit board, book, pen, scissors, hammer, screw, ladder, pipe, rope, chain, key, coin,
    brush, toy, teddy bear, doll, balloon, kite, ball, racket, baseball bat, skateboard, surfboard, skis, saddle, guitar,
    piano, drum]
