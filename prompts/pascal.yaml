# The 20 PASCAL classes: each one's name, its parts, and kinds of it. The first description is the single text.
# The first six of person and the first three of train are the MTGNet paper's. The rest are model-written.
classes:
  aeroplane: [an aeroplane, an airplane's wings, an airplane's fuselage and tail, a passenger jet, a small propeller aircraft]
  bicycle: [a bicycle, a bicycle's wheels, a bicycle's frame and handlebars, a mountain bike, a parked bike]
  bird: [a bird, a bird's wings and feathers, a bird's head and beak, a duck or a goose, a small songbird]
  boat: [a boat, a boat's hull, a sailboat with its sails, a large ship, a small rowing boat]
  bottle: [a bottle, a glass wine bottle, a plastic water bottle, a bottle's neck and label, a beer bottle]
  bus: [a bus, a bus's windows and doors, the front of a bus, a double-decker bus, a coach bus]
  car: [a car, a car's wheels and doors, a car's hood and windshield, a parked sedan, a van or an SUV]
  cat: [a cat, a cat's face, a cat's furry body, a cat's paws and tail, a kitten]
  chair: [a chair, a chair's backrest, a chair's seat and legs, an armchair, a wooden dining chair]
  cow: [a cow, a cow's head, a cow's body and legs, a bull, brown or spotted cattle]
  diningtable: [a dining table, a tabletop, a table with plates and food, a table with a tablecloth, a wooden table]
  dog: [a dog, a dog's face, a dog's furry body, a dog's legs and tail, a puppy]
  horse: [a horse, a horse's head and mane, a horse's body, a horse's legs and tail, a pony]
  motorbike: [a motorbike, a motorcycle's wheels, a motorcycle's engine and seat, a motor scooter, a racing motorcycle]
  person: [person, person with clothes, person's head, person's arm, person's hand, person with T-shirt, a man, a woman]
  pottedplant: [a potted plant, a houseplant's leaves, a flower pot, flowers in a pot, a plant in a planter]
  sheep: [a sheep, a sheep's woolly body, a sheep's head and legs, a lamb, a ram]
  sofa: [a sofa, a couch's cushions, a sofa's armrest and back, a leather couch, a fabric sofa]
  train:
    - train
    - a train's locomotive
    - a train has a long and rectangular body with multiple connected cars
    - a train's carriages and windows
    - a passenger train
  tvmonitor: [a tv monitor, a television screen, a computer monitor, a flat screen display, an old television set]
